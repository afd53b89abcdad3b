// tensorcask for C++17: the C interface with RAII, exceptions and checked access to elements. It is header only.
//
// Every failure is a tensorcask::Error. Threads may share an object for its const methods. Options are those of
// tensorcask.h, such as "format=npz compression=auto".
#ifndef TENSORCASK_HPP
#define TENSORCASK_HPP

#include <exception>
#include <functional>

#include "tensorcask/labelled.hpp"
#include "tensorcask/tensor.hpp"

namespace tensorcask {

/// The name of something in a file; by default, the one thing that the file holds.
using Name = std::optional<std::string>;

/// Gives `size` bytes for a row-major array, aligned for its dtype. The pointer is kept while the array is in use.
using Allocate = std::function<std::shared_ptr<void>(const std::string& dtype, const Shape& shape, std::size_t size)>;

namespace detail {

inline const char* optional_text(const Name& name) { return name ? text(*name) : nullptr; }

/// An exception must not pass through the library, so it waits here until the call is over.
struct Allocation {
    const Allocate& allocate;
    std::exception_ptr failure;

    static tcask_status run(void* context, const char* dtype, const uint64_t* shape, uint64_t rank, uint64_t size,
                            void** data, void** owner) noexcept {
        auto& self = *static_cast<Allocation*>(context);
        try {
            auto memory = self.allocate(dtype, Shape(shape, shape + rank), size);
            *data = memory.get();
            *owner = new std::shared_ptr<void>(std::move(memory));
            return TCASK_OK;
        } catch (...) {
            self.failure = std::current_exception();
            return TCASK_CALLBACK_FAILED;
        }
    }
};

inline void* grow(void* context, void*, uint64_t capacity) noexcept {
    auto& bytes = *static_cast<std::vector<std::byte>*>(context);
    try {
        bytes.resize(capacity);
        return bytes.data();
    } catch (...) {
        return nullptr;
    }
}

}  // namespace detail

/// An open file of any format. What comes from it may outlive it.
class Archive : public detail::Handle<tcask_archive> {
public:
    using Handle::Handle;

    explicit Archive(const std::string& path, const std::string& options = "")
        : Handle(detail::make<tcask_archive>(tcask_open, detail::text(path), detail::text(options))) {}

    /// Opens a file in memory, which must outlive the archive and its lazy tensors.
    static Archive borrow(const void* data, std::size_t size, const std::string& options = "") {
        return Archive(
            detail::make<tcask_archive>(tcask_open_buffer, data, size, nullptr, nullptr, detail::text(options)));
    }

    /// Opens a file in memory, and keeps it.
    static Archive from_bytes(std::vector<std::byte> bytes, const std::string& options = "") {
        const char* words = detail::text(options);
        auto* owner = new std::vector<std::byte>(std::move(bytes));
        const tcask_release release = detail::destroy<std::vector<std::byte>>;
        return Archive(
            detail::make<tcask_archive>(tcask_open_buffer, owner->data(), owner->size(), release, owner, words));
    }

    std::string format() const { return detail::get<const char*>(tcask_archive_format, c_handle()); }

    /// The names of all tensors, in the order of the file.
    std::vector<std::string> names() const { return detail::list<std::string>(tcask_archive_names, c_handle()); }

    std::map<std::string, std::string> metadata() const { return detail::pairs(tcask_archive_metadata, c_handle()); }

    /// A sentence for each part of the file that was skipped.
    std::vector<std::string> warnings() const { return detail::list<std::string>(tcask_archive_warnings, c_handle()); }

    /// A lazy tensor.
    Tensor tensor(const Name& name = {}) const {
        return Tensor(detail::make<tcask_tensor>(tcask_archive_tensor, c_handle(), detail::optional_text(name)));
    }

    Labels labels(const Name& name = {}) const {
        return Labels(detail::make<tcask_labels>(tcask_archive_labels, c_handle(), detail::optional_text(name)));
    }

    /// Loads a block, with `allocate` into memory of yours.
    Block block(const Name& name = {}, const Allocate& allocate = {}) const {
        return Block(load<tcask_block>(tcask_archive_block, name, allocate));
    }

    /// Loads a TensorMap, with `allocate` into memory of yours.
    TensorMap map(const Name& name = {}, const Allocate& allocate = {}) const {
        return TensorMap(load<tcask_map>(tcask_archive_map, name, allocate));
    }

private:
    template <class T, class Function>
    detail::Owned<T> load(Function function, const Name& name, const Allocate& allocate) const {
        detail::Allocation allocation{allocate, nullptr};
        const tcask_allocate run = allocate ? detail::Allocation::run : nullptr;
        T* loaded = nullptr;
        const tcask_status status = function(c_handle(), detail::optional_text(name), run,
                                             detail::destroy<std::shared_ptr<void>>, &allocation, &loaded);
        if (allocation.failure) std::rethrow_exception(allocation.failure);
        check(status);
        return detail::Owned<T>(loaded);
    }
};

/// What a file is to hold: things with names, or one thing without. It shares their memory.
class Writer : public detail::Handle<tcask_writer> {
public:
    Writer() : Handle(detail::make<tcask_writer>(tcask_writer_new)) {}

    Writer& add(const Name& name, const Tensor& tensor) { return add(tcask_writer_add_tensor, name, tensor); }
    Writer& add(const Name& name, const Labels& labels) { return add(tcask_writer_add_labels, name, labels); }
    Writer& add(const Name& name, const Block& block) { return add(tcask_writer_add_block, name, block); }
    Writer& add(const Name& name, const TensorMap& map) { return add(tcask_writer_add_map, name, map); }

    Writer& metadata(const std::string& key, const std::string& value) {
        check(tcask_writer_set_metadata(c_handle(), detail::text(key), detail::text(value)));
        return *this;
    }

    /// Writes the file atomically, in the format of its extension.
    void save(const std::string& path, const std::string& options = "") const {
        check(tcask_writer_save(c_handle(), detail::text(path), detail::text(options)));
    }

    /// Adds rows to the tensors whose names the file has, and adds the other names. It creates a missing file.
    void append(const std::string& path, const std::string& options = "") const {
        check(tcask_writer_append(c_handle(), detail::text(path), detail::text(options)));
    }

    /// The bytes of the file. The options must name the format.
    std::vector<std::byte> to_bytes(const std::string& options) const {
        std::vector<std::byte> bytes;
        void* buffer = nullptr;
        uint64_t capacity = 0, size = 0;
        check(tcask_writer_save_buffer(c_handle(), detail::text(options), detail::grow, &bytes, &buffer, &capacity,
                                       &size));
        bytes.resize(size);
        return bytes;
    }

private:
    template <class Function, class Value>
    Writer& add(Function function, const Name& name, const Value& value) {
        check(function(c_handle(), detail::optional_text(name), value.c_handle()));
        return *this;
    }
};

/// Loads the tensor called `name`, or the only one of the file.
inline Tensor load(const std::string& path, const Name& name = {}) { return Archive(path).tensor(name).load(); }

/// Saves one Tensor, Labels, Block or TensorMap.
template <class Value>
void save(const std::string& path, const Value& value, const std::string& options = "") {
    Writer().add({}, value).save(path, options);
}

/// Adds rows to the only tensor of a file, or creates the file.
inline void append(const std::string& path, const Tensor& rows, const std::string& options = "") {
    Writer().add({}, rows).append(path, options);
}

}  // namespace tensorcask

#endif
