// Tensors for C++17. Include tensorcask.hpp.
#ifndef TENSORCASK_TENSOR_HPP
#define TENSORCASK_TENSOR_HPP

#include <initializer_list>
#include <string_view>
#include <utility>

#include "base.hpp"

namespace tensorcask {

/// The length of each axis.
using Shape = std::vector<uint64_t>;

/// For each axis, the distance between neighbours, in elements.
using Strides = std::vector<int64_t>;

/// Positions on the first axes, such as `{2, 0}` or a vector. The missing ones count as 0.
/// It does not copy them, so it serves only as an argument.
class Index {
public:
    /// The first element.
    Index() = default;

    /// From a list in braces.
    Index(const std::initializer_list<std::size_t>& positions) : Index(positions.begin(), positions.size()) {}

    /// From a vector.
    Index(const std::vector<std::size_t>& positions) : Index(positions.data(), positions.size()) {}

private:
    friend class Tensor;

    Index(const std::size_t* first, std::size_t size) : first_(first), size_(size) {}

    std::size_t size() const noexcept { return size_; }
    std::size_t operator[](std::size_t axis) const noexcept { return axis < size_ ? first_[axis] : 0; }

    const std::size_t* first_ = nullptr;
    std::size_t size_ = 0;
};

namespace detail {

/// Owns a handle of the C interface. One that was moved from throws when it is used.
template <class T>
class Handle {
public:
    /// The handle, for calls of the C interface. It stays ours.
    const T* c_handle() const noexcept { return handle_.get(); }

    /// The same, for calls that change it.
    T* c_handle() noexcept { return handle_.get(); }

protected:
    explicit Handle(Owned<T> handle) noexcept : handle_(std::move(handle)) {}

private:
    Owned<T> handle_;
};

template <class T>
constexpr const char* dtype_of() {
    constexpr const char* name = Element<std::remove_cv_t<T>>::dtype();
    static_assert(name != nullptr, "this type has no dtype; specialize tensorcask::Element for it");
    return name;
}

/// A vector of bools has no bytes of its own to share or to read into.
template <class T>
using Storage = std::vector<std::conditional_t<std::is_same_v<T, bool>, unsigned char, T>>;

template <class To, class From>
To converted(From from) {
    if constexpr (std::is_same_v<To, From>) {
        return from;
    } else {
        return To(from.begin(), from.end());
    }
}

template <class T>
void destroy(void* owner) noexcept {
    delete static_cast<T*>(owner);
}

}  // namespace detail

/// An array. A loaded one lies row-major in memory. A lazy one, from a file, a slice or a cast, is read by `load`.
///
/// Access through a non-const tensor is for writing: it first copies memory that is shared or borrowed. Use a const
/// tensor to read without that. Pointers and references are good until the tensor is shared, changed or destroyed.
class Tensor : public detail::Handle<tcask_tensor> {
public:
    /// Takes over `elements`. The first access that could write copies them, so keep the tensor const to read.
    template <class T>
    Tensor(std::vector<T> elements, const Shape& shape) : Tensor(adopt(std::move(elements), shape)) {}

    /// A loaded tensor whose bytes are all 0.
    static Tensor zeros(const std::string& dtype, const Shape& shape) {
        return made(tcask_tensor_zeros, detail::text(dtype), shape.data(), shape.size());
    }

    /// Borrows `size` bytes, which must outlive the tensor and all that is made from it.
    static Tensor borrow(const std::string& dtype, const void* data, std::size_t size, const Shape& shape) {
        return made(tcask_tensor_from_bytes, detail::text(dtype), shape.data(), shape.size(), data, size, nullptr,
                    nullptr);
    }

    /// The same, for as many elements as the shape has.
    template <class T>
    static Tensor borrow(const T* data, const Shape& shape) {
        return borrow(detail::dtype_of<T>(), data, detail::product(sizeof(T), shape), shape);
    }

    /// Borrows elements whose first axis varies fastest, as in Fortran. The tensor is lazy, unless it is also
    /// row-major.
    template <class T>
    static Tensor borrow_column_major(const T* data, const Shape& shape) {
        return made(tcask_tensor_from_column_major, detail::dtype_of<T>(), shape.data(), shape.size(), data,
                    detail::product(sizeof(T), shape), nullptr, nullptr);
    }

    /// Borrows elements with any strides, from the one at index 0. See `tcask_tensor_from_strided`.
    template <class T>
    static Tensor borrow_strided(const T* data, const Shape& shape, const Strides& strides) {
        if (strides.size() != shape.size()) throw Error(TCASK_INVALID_ARGUMENT, "each axis needs one stride");
        return made(tcask_tensor_from_strided, detail::dtype_of<T>(), shape.data(), strides.data(), shape.size(), data,
                    nullptr, nullptr);
    }

    /// Borrows a matrix of Eigen in either order, or a block, a map or a transpose of one. It has two axes.
    template <class Matrix>
    static Tensor borrow_matrix(const Matrix& matrix) {
        const Shape shape{static_cast<uint64_t>(matrix.rows()), static_cast<uint64_t>(matrix.cols())};
        return borrow_strided(matrix.data(), shape, {matrix.rowStride(), matrix.colStride()});
    }

    /// Takes over a DLPack tensor, also if this throws.
    static Tensor from_dlpack(DLManagedTensorVersioned* dlpack) { return made(tcask_tensor_from_dlpack, dlpack); }

    /// A DLPack tensor, whose deleter you call. See `tcask_tensor_to_dlpack`.
    [[nodiscard]] DLManagedTensorVersioned* to_dlpack() const {
        return detail::get<DLManagedTensorVersioned*>(tcask_tensor_to_dlpack, c_handle());
    }

    /// The name of the dtype, such as "float32".
    const std::string& dtype() const noexcept { return dtype_; }

    /// The length of each axis.
    const Shape& shape() const noexcept { return shape_; }

    /// The shape of the chunks that a lazy tensor is stored in; empty if it has no grid of them.
    Shape chunks() const {
        const uint64_t* lengths = nullptr;
        uint64_t count = 0;
        check(tcask_tensor_chunks(c_handle(), &lengths, &count));
        return Shape(lengths, lengths + count);
    }

    /// The name of each axis, with "" for one that has none; empty if no axis has a name.
    std::vector<std::string> dim_names() const { return detail::list<std::string>(tcask_tensor_dim_names, c_handle()); }

    /// Names the axes. Parts and casts keep the names, and formats that have no place for them refuse the tensor.
    Tensor& set_dim_names(const std::vector<std::string>& names) & {
        std::vector<const char*> texts;
        for (const std::string& name : names) texts.push_back(detail::text(name));
        check(tcask_tensor_set_dim_names(c_handle(), texts.data(), texts.size()));
        return *this;
    }

    /// The same, for a tensor that has just been made.
    [[nodiscard]] Tensor set_dim_names(const std::vector<std::string>& names) && {
        return std::move(set_dim_names(names));
    }

    /// The number of axes.
    std::size_t rank() const noexcept { return shape_.size(); }

    /// The number of elements.
    std::size_t size() const noexcept { return size_; }

    /// The bytes that the elements take in memory.
    std::size_t byte_len() const { return detail::get<uint64_t>(tcask_tensor_byte_len, c_handle()); }

    /// The bytes of one element; 0 where elements share bytes, as those of q4_0 do.
    std::size_t item_size() const noexcept { return block_elements_ == 1 ? block_bytes_ : 0; }

    /// The shape in few characters: "2x3x4", "5", or "scalar" for rank 0.
    std::string shape_text() const {
        std::string text;
        for (uint64_t length : shape_) text += (text.empty() ? "" : "x") + std::to_string(length);
        return text.empty() ? "scalar" : text;
    }

    /// A lazy part, given as between NumPy's brackets: "0:10, ::2".
    [[nodiscard]] Tensor slice(const std::string& text) const {
        return made(tcask_tensor_slice, c_handle(), detail::text(text));
    }

    /// A lazy part: `count[i]` entries from `start[i]` on each of the first axes.
    [[nodiscard]] Tensor part(const Shape& start, const Shape& count) const {
        if (start.size() != count.size()) throw Error(TCASK_INVALID_ARGUMENT, "each start needs one count");
        return made(tcask_tensor_part, c_handle(), start.data(), count.data(), start.size());
    }

    /// A lazy part: the entries at these indices on one axis, in that order. Negative ones count from the end.
    [[nodiscard]] Tensor take(std::size_t axis, const std::vector<int64_t>& indices) const {
        return made(tcask_tensor_take, c_handle(), axis, indices.data(), indices.size());
    }

    /// The lazy tensor with axis `order[i]` as axis i; by default with its axes reversed. Reading that one fills a
    /// column-major array.
    [[nodiscard]] Tensor transpose(const Shape& order = {}) const {
        return made(tcask_tensor_transpose, c_handle(), order.data(), order.size());
    }

    /// The lazy tensor of the elements as another dtype.
    [[nodiscard]] Tensor cast(const std::string& dtype) const {
        return made(tcask_tensor_cast, c_handle(), detail::text(dtype));
    }

    /// The same, to the dtype of T.
    template <class T>
    [[nodiscard]] Tensor cast() const {
        return cast(detail::dtype_of<T>());
    }

    /// Reads a lazy tensor. A loaded one gives a tensor that shares its memory until either is written.
    [[nodiscard]] Tensor load() const { return made(tcask_tensor_load, c_handle()); }

    /// Reads the elements into exactly `size` bytes of yours.
    void read_bytes_into(void* data, std::size_t size) const { check(tcask_tensor_read_into(c_handle(), data, size)); }

    /// Reads the elements into exactly `count` of yours. T must be the dtype.
    template <class T>
    void read_into(T* data, std::size_t count) const {
        expect<T>();
        read_bytes_into(data, detail::product(sizeof(T), Shape{count}));
    }

    /// Reads the elements into a new vector. T must be the dtype.
    template <class T>
    std::vector<T> to_vector() const {
        expect<T>();
        detail::Storage<T> elements(size());
        read_bytes_into(elements.data(), elements.size() * sizeof(T));
        return detail::converted<std::vector<T>>(std::move(elements));
    }

    /// How many elements lie before `index`. The first position may be the length of its axis, to mark the end.
    std::size_t offset(Index index) const {
        if (index.size() > rank()) throw outside(index);
        std::size_t offset = 0;
        for (std::size_t axis = 0; axis < rank(); ++axis) {
            // 0 is allowed on an empty axis too, so that an empty tensor has a start and an end.
            const bool may_be_length = axis == 0 || index[axis] == 0;
            if (index[axis] >= shape_[axis] + may_be_length) throw outside(index);
            offset = offset * shape_[axis] + index[axis];
        }
        return offset;
    }

    /// The element at `index` of a loaded tensor. T must be its dtype.
    template <class T>
    const T& at(Index index) const {
        return data<T>()[element(index)];
    }

    /// The same, for writing.
    template <class T>
    T& at(Index index) {
        return data<T>()[element(index)];
    }

    /// The address of `index`, which may be the end but nothing beyond it. T must be the dtype.
    template <class T>
    const T* data(Index index = {}) const {
        expect<T>();
        return reinterpret_cast<const T*>(bytes(index));
    }

    /// The same, for writing.
    template <class T>
    T* data(Index index = {}) {
        expect<T>();
        return reinterpret_cast<T*>(bytes(index));
    }

    /// The address of `index`, for any dtype. Where elements share bytes, it must start a run of them.
    const std::byte* bytes(Index index = {}) const {
        return static_cast<const std::byte*>(detail::get<const void*>(tcask_tensor_data, c_handle())) +
               byte_offset(index);
    }

    /// The same, for writing.
    std::byte* bytes(Index index = {}) {
        return static_cast<std::byte*>(detail::get<void*>(tcask_tensor_data_mut, c_handle())) + byte_offset(index);
    }

    /// Keeps at most `rows` entries of the first axis. A loaded tensor lets go of the rest; a lazy one stays lazy.
    /// A scalar stays as it is.
    void truncate(std::size_t rows) {
        if (rank() == 0 || rows >= shape_[0]) return;
        const void* memory = nullptr;
        Tensor kept = part({0}, {rows});
        *this = tcask_tensor_data(c_handle(), &memory) == TCASK_OK ? kept.load() : std::move(kept);
    }

private:
    friend class Archive;
    friend class TensorBlock;
    friend class Value;

    explicit Tensor(detail::Owned<tcask_tensor> handle)
        : Handle(std::move(handle)),
          dtype_(detail::get<const char*>(tcask_tensor_dtype, c_handle())),
          shape_(detail::list<uint64_t>(tcask_tensor_shape, c_handle())),
          size_(detail::product(1, shape_)) {
        check(tcask_tensor_dtype_block(c_handle(), &block_elements_, &block_bytes_));
    }

    template <class Function, class... Arguments>
    static Tensor made(Function function, Arguments... arguments) {
        return Tensor(detail::make<tcask_tensor>(function, arguments...));
    }

    template <class T>
    static Tensor adopt(std::vector<T> elements, const Shape& shape) {
        using Stored = detail::Storage<T>;
        auto* owner = new Stored(detail::converted<Stored>(std::move(elements)));
        return made(tcask_tensor_from_bytes, detail::dtype_of<T>(), shape.data(), shape.size(), owner->data(),
                    owner->size() * sizeof(T), detail::destroy<Stored>, owner);
    }

    template <class T>
    void expect() const {
        constexpr std::string_view wanted = detail::dtype_of<T>();
        if (dtype_ != wanted || sizeof(T) != item_size()) {
            throw Error(TCASK_TYPE_MISMATCH, "the tensor holds " + dtype_ + ", not " + std::string(wanted));
        }
    }

    std::size_t element(Index index) const {
        const std::size_t position = offset(index);
        if (position >= size()) throw outside(index);
        return position;
    }

    std::size_t byte_offset(Index index) const {
        const std::size_t position = offset(index);
        if (position > size_) throw outside(index);
        if (block_elements_ == 1) return position * block_bytes_;
        if (position % block_elements_ != 0) {
            throw Error(TCASK_INVALID_ARGUMENT, "this element of " + dtype_ + " has no bytes of its own");
        }
        return position / block_elements_ * block_bytes_;
    }

    Error outside(Index index) const {
        std::string text;
        for (std::size_t axis = 0; axis < index.size(); ++axis)
            text += (axis ? ", " : "") + std::to_string(index[axis]);
        return Error(TCASK_OUT_OF_BOUNDS, "the index {" + text + "} is out of bounds for the shape " + shape_text());
    }

    std::string dtype_;
    Shape shape_;
    std::size_t size_;
    uint64_t block_elements_ = 1;
    uint64_t block_bytes_ = 0;
};

}  // namespace tensorcask

#endif
