// tensorcask for C++17: the C interface with RAII, exceptions and checked access to elements. It is header only.
//
// Every failure is a tensorcask::Error. Threads may share an object for its const methods. Options are those of
// tensorcask.h, such as "format=npz compression=auto".
#ifndef TENSORCASK_HPP
#define TENSORCASK_HPP

// MSVC keeps __cplusplus at 1997 unless it is told otherwise.
#if __cplusplus < 201703L && (!defined(_MSVC_LANG) || _MSVC_LANG < 201703L)
#error "tensorcask.hpp needs C++17: pass -std=c++17, or set CMAKE_CXX_STANDARD to 17"
#endif

#include <exception>
#include <filesystem>
#include <functional>

#include "tensorcask/labelled.hpp"
#include "tensorcask/tensor.hpp"
#include "tensorcask/value.hpp"

namespace tensorcask {

/// The name of something in a file; by default, the one thing that the file holds.
using Name = std::optional<std::string>;

/// Returns `size` bytes for a row-major array, aligned for its dtype. The pointer is kept while the array is in use.
using Allocate = std::function<std::shared_ptr<void>(const std::string& dtype, const Shape& shape, std::size_t size)>;

namespace detail {

inline const char* optional_text(const Name& name) { return name ? text(*name) : nullptr; }

/// A path as the C interface takes it.
inline std::string spelled(const std::filesystem::path& path) {
#ifdef _WIN32
    const auto utf8 = path.u8string();
    return std::string(utf8.begin(), utf8.end());
#else
    return path.native();
#endif
}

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
            return TCASK_CANCELLED;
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
    /// Opens a file and reads its index.
    explicit Archive(const std::filesystem::path& path, const std::string& options = "")
        : Handle(detail::make<tcask_archive>(tcask_open, detail::text(detail::spelled(path)), detail::text(options))) {}

    /// Opens a file in memory, which must outlive the archive and its lazy tensors.
    static Archive borrow(const void* data, std::size_t size, const std::string& options = "") {
        return Archive(
            detail::make<tcask_archive>(tcask_open_bytes, data, size, nullptr, nullptr, detail::text(options)));
    }

    /// Opens a file in memory, and keeps it.
    static Archive open_bytes(std::vector<std::byte> bytes, const std::string& options = "") {
        const char* words = detail::text(options);
        auto* owner = new std::vector<std::byte>(std::move(bytes));
        const tcask_release release = detail::destroy<std::vector<std::byte>>;
        return Archive(
            detail::make<tcask_archive>(tcask_open_bytes, owner->data(), owner->size(), release, owner, words));
    }

    /// The name of the format, such as "npz".
    std::string format() const { return detail::get<const char*>(tcask_archive_format, c_handle()); }

    /// The names of all tensors, in the order of the file.
    std::vector<std::string> names() const { return detail::list<std::string>(tcask_archive_names, c_handle()); }

    /// The entries of the file's metadata that are text, numbers or bools, all as text.
    std::map<std::string, std::string> metadata() const { return detail::pairs(tcask_archive_metadata, c_handle()); }

    /// A sentence for each part of the file that was skipped.
    std::vector<std::string> warnings() const { return detail::list<std::string>(tcask_archive_warnings, c_handle()); }

    /// A lazy tensor. A sparse one comes in its dense form.
    Tensor tensor(const Name& name = {}) const {
        return Tensor(detail::make<tcask_tensor>(tcask_archive_tensor, c_handle(), detail::optional_text(name)));
    }

    /// What is called `name`, such as a scalar, a series or a group; by default, all that the file holds.
    Value value(const Name& name = {}) const {
        return Value::made(tcask_archive_value, c_handle(), detail::optional_text(name));
    }

    /// The attributes of a tensor or a group, as a map that may be empty; by default, the file's metadata.
    Value attributes(const Name& name = {}) const {
        return Value::made(tcask_archive_attributes, c_handle(), detail::optional_text(name));
    }

    /// Loads Labels.
    Labels labels(const Name& name = {}) const {
        return Labels(detail::make<tcask_labels>(tcask_archive_labels, c_handle(), detail::optional_text(name)));
    }

    /// Loads a block, with `allocate` into memory of yours.
    TensorBlock block(const Name& name = {}, const Allocate& allocate = {}) const {
        return TensorBlock(load<tcask_block>(tcask_archive_block, name, allocate));
    }

    /// Loads a TensorMap, with `allocate` into memory of yours.
    TensorMap tensor_map(const Name& name = {}, const Allocate& allocate = {}) const {
        return TensorMap(load<tcask_tensormap>(tcask_archive_tensormap, name, allocate));
    }

private:
    explicit Archive(detail::Owned<tcask_archive> handle) : Handle(std::move(handle)) {}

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
class Contents : public detail::Handle<tcask_contents> {
public:
    /// Contents with nothing in them yet.
    Contents() : Handle(detail::make<tcask_contents>(tcask_contents_new)) {}

    /// Adds a tensor under a new name, or for `{}` as all that the file holds. A lazy one is read when it is saved.
    Contents& add(const Name& name, const Tensor& tensor) { return add(tcask_contents_add_tensor, name, tensor); }

    /// The same, for a scalar or a vector, which is copied.
    Contents& add(const Name& name, const Value& value) { return add(tcask_contents_add_value, name, value); }

    /// The same, for Labels.
    Contents& add(const Name& name, const Labels& labels) { return add(tcask_contents_add_labels, name, labels); }

    /// The same, for a block.
    Contents& add(const Name& name, const TensorBlock& block) { return add(tcask_contents_add_block, name, block); }

    /// The same, for a TensorMap.
    Contents& add(const Name& name, const TensorMap& map) { return add(tcask_contents_add_tensormap, name, map); }

    /// Adds or replaces an entry of the file's metadata.
    Contents& set_metadata(const std::string& key, const Value& value) { return set_attribute({}, key, value); }

    /// Adds or replaces an attribute of the tensor or group called `name`, or for `{}` an entry of the metadata.
    Contents& set_attribute(const Name& name, const std::string& key, const Value& value) {
        check(
            tcask_contents_set_attribute(c_handle(), detail::optional_text(name), detail::text(key), value.c_handle()));
        return *this;
    }

    /// Writes the file atomically, in the format of its extension.
    void save(const std::filesystem::path& path, const std::string& options = "") const {
        check(tcask_contents_save(c_handle(), detail::text(detail::spelled(path)), detail::text(options)));
    }

    /// Adds rows to the tensors whose names the file has, and adds the other names. It creates a missing file.
    /// With "stack=true" the contents are one step of a time series.
    void append(const std::filesystem::path& path, const std::string& options = "") const {
        check(tcask_contents_append(c_handle(), detail::text(detail::spelled(path)), detail::text(options)));
    }

    /// The bytes of the file. The options must name the format.
    std::vector<std::byte> to_bytes(const std::string& options) const {
        std::vector<std::byte> bytes;
        void* buffer = nullptr;
        uint64_t capacity = 0, size = 0;
        check(tcask_contents_to_bytes(c_handle(), detail::text(options), detail::grow, &bytes, &buffer, &capacity,
                                      &size));
        bytes.resize(size);
        return bytes;
    }

private:
    template <class Function, class T>
    Contents& add(Function function, const Name& name, const T& value) {
        check(function(c_handle(), detail::optional_text(name), value.c_handle()));
        return *this;
    }
};

/// Loads the tensor called `name`, or the only one of the file.
inline Tensor load(const std::filesystem::path& path, const Name& name = {}, const std::string& options = "") {
    return Archive(path, options).tensor(name).load();
}

/// Saves one Tensor, vector, Labels, TensorBlock or TensorMap.
template <class T>
void save(const std::filesystem::path& path, const T& value, const std::string& options = "") {
    Contents().add({}, value).save(path, options);
}

/// Adds rows to the only tensor of a file, or creates the file.
inline void append(const std::filesystem::path& path, const Tensor& rows, const std::string& options = "") {
    Contents().add({}, rows).append(path, options);
}

/// Keeps the first `steps` of each time series in a file, and all else that it holds.
inline void truncate(const std::filesystem::path& path, uint64_t steps, const std::string& options = "") {
    check(tcask_truncate(detail::text(detail::spelled(path)), steps, detail::text(options)));
}

}  // namespace tensorcask

#endif
