// The interface of cnpy, on tensorcask: a program that uses cnpy changes only what it links. It is C++11.
//
// Every failure is a std::runtime_error. Loaded arrays are always in C order and in the machine's byte order.
// Define TENSORCASK_CNPY_NO_SYNC to save and append without waiting for the disk.
#ifndef TENSORCASK_CNPY_H
#define TENSORCASK_CNPY_H

#include <algorithm>
#include <map>

// Not for this file: programs count on cnpy.h to bring these.
#include <cassert>
#include <cstdio>
#include <iostream>
#include <numeric>
#include <sstream>
#include <typeinfo>

#include "tensorcask/base.hpp"

namespace cnpy {

struct NpyArray;

namespace detail {

using namespace tensorcask::detail;
using tensorcask::check;
using tensorcask::Error;

/// What the bits of a number mean, whatever their count.
enum class Kind { other, integer, real, complex };

constexpr bool starts(const char* name, const char* start) {
    return *start == '\0' || (*name == *start && starts(name + 1, start + 1));
}

/// A float that C++ has no type for is `other`, so that it can be read as an integer or a struct.
constexpr Kind kind_of(const char* dtype) {
    return dtype == nullptr                                                                    ? Kind::other
           : starts(dtype, "int") || starts(dtype, "uint") || starts(dtype, "bool")            ? Kind::integer
           : starts(dtype, "float32") || starts(dtype, "float64") || starts(dtype, "float128") ? Kind::real
           : starts(dtype, "complex")                                                          ? Kind::complex
                                                                                               : Kind::other;
}

template <class T>
struct Wanted {
    static constexpr Kind kind = kind_of(tensorcask::Element<T>::dtype());
    static constexpr std::size_t size = sizeof(T);
};

template <>
struct Wanted<void> : Wanted<char> {};

inline NpyArray load(const tcask_archive* archive, const char* name);

}  // namespace detail

/// An array in memory. Copies of it share their bytes.
struct NpyArray {
    /// An array without elements.
    NpyArray() : word_size(0), fortran_order(false), num_vals(0) {}

    /// An array whose bytes are all 0.
    NpyArray(const std::vector<size_t>& lengths, size_t element_size, bool is_fortran)
        : data_holder(std::make_shared<std::vector<char>>(detail::product(element_size, lengths))),
          shape(lengths),
          word_size(element_size),
          fortran_order(is_fortran),
          num_vals(detail::product(1, lengths)) {}

    /// The elements. It throws if T is a number that would misread those of the file, as a float would int32.
    /// Bytes, structs, the other signedness, and the parts of a complex number are allowed.
    template <class T>
    T* data() {
        return static_cast<T*>(checked<T>());
    }

    /// The same, for reading.
    template <class T>
    const T* data() const {
        return static_cast<const T*>(checked<T>());
    }

    /// A copy of `num_vals` elements.
    template <class T>
    std::vector<T> as_vec() const {
        const T* first = data<T>();
        if (num_vals > num_bytes() / sizeof(T)) refuse(sizeof(T));
        return std::vector<T>(first, first + num_vals);
    }

    /// The size of `data_holder`.
    size_t num_bytes() const { return data_holder ? data_holder->size() : 0; }

    /// The name of the dtype in the file, such as "float32" or "<U3"; empty if you made the array. Not in cnpy.
    const std::string& dtype() const { return dtype_; }

    /// The bytes of the elements. Access through it is not checked.
    std::shared_ptr<std::vector<char>> data_holder;
    /// The length of each axis.
    std::vector<size_t> shape;
    /// The bytes of one element.
    size_t word_size;
    /// False for every loaded array.
    bool fortran_order;
    /// The number of elements.
    size_t num_vals;

private:
    friend NpyArray detail::load(const tcask_archive*, const char*);

    template <class T>
    void* checked() const {
        typedef detail::Wanted<typename std::remove_cv<T>::type> Wanted;
        if (!fits(Wanted::kind, Wanted::size)) refuse(Wanted::size);
        return data_holder ? data_holder->data() : nullptr;
    }

    bool fits(detail::Kind kind, size_t size) const {
        using detail::Kind;
        // A program that sets another word size has put elements of its own there.
        if (size == 1 || kind == Kind::other || word_size != loaded_size_ || dtype_.empty()) return true;
        if (kind_ == Kind::other) return size == word_size ? kind == Kind::integer || is_raw() : is_raw();
        return kind == kind_ ? size == word_size
                             : kind == Kind::real && kind_ == Kind::complex && 2 * size == word_size;
    }

    /// Whether the elements are text, records or plain bytes, of which only the program knows the parts.
    bool is_raw() const { return dtype_[0] == '|' || dtype_ == "record" || detail::starts(dtype_.c_str(), "<U"); }

    [[noreturn]] void refuse(size_t size) const {
        const std::string held = dtype_.empty() ? std::to_string(word_size) + "-byte elements" : dtype_;
        throw detail::Error(TCASK_TYPE_MISMATCH, "the array holds " + held + ", which this type of " +
                                                     std::to_string(size) + " bytes would misread");
    }

    std::string dtype_;
    detail::Kind kind_ = detail::Kind::other;
    size_t loaded_size_ = 0;
};

/// Arrays by name.
using npz_t = std::map<std::string, NpyArray>;

namespace detail {

inline NpyArray load(const tcask_archive* archive, const char* name) {
    const auto tensor = make<tcask_tensor>(tcask_archive_tensor, archive, name);
    const char* dtype = get<const char*>(tcask_tensor_dtype, tensor.get());
    uint64_t elements = 0, bytes = 0;
    check(tcask_tensor_dtype_block(tensor.get(), &elements, &bytes));
    if (elements != 1) {
        throw Error(TCASK_UNSUPPORTED, std::string(dtype) + " has no word size; cast it with tensorcask.hpp");
    }
    NpyArray array(list<size_t>(tcask_tensor_shape, tensor.get()), static_cast<size_t>(bytes), false);
    check(tcask_tensor_read_into(tensor.get(), array.data_holder->data(), array.num_bytes()));
    array.dtype_ = dtype;
    array.kind_ = kind_of(dtype);
    array.loaded_size_ = array.word_size;
    return array;
}

inline Owned<tcask_archive> open(const std::string& path, const char* options) {
    return make<tcask_archive>(tcask_open, text(path), options);
}

/// Naming the format gives the members of SciPy's and metatensor's archives as they are.
inline Owned<tcask_archive> open_members(const std::string& path) { return open(path, "format=npz"); }

inline std::vector<std::string> names(const tcask_archive* archive) {
    return list<std::string>(tcask_archive_names, archive);
}

inline bool appends(const std::string& mode) {
    if (mode[0] != 'a' && mode[0] != 'w') {
        throw Error(TCASK_INVALID_ARGUMENT, "the mode must be \"w\" or \"a\", not \"" + mode + "\"");
    }
    return mode[0] == 'a';
}

/// A struct is saved as so many plain bytes.
template <class T>
Owned<tcask_tensor> borrow(const T* data, const std::vector<size_t>& shape) {
    const char* known = tensorcask::Element<T>::dtype();
    const std::string dtype = known ? known : "|V" + std::to_string(sizeof(T));
    const std::vector<uint64_t> lengths(shape.begin(), shape.end());
    return make<tcask_tensor>(tcask_tensor_from_bytes, dtype.c_str(), lengths.data(), lengths.size(), data,
                              product(sizeof(T), shape), nullptr, nullptr);
}

inline void write(const tcask_contents* contents, const std::string& path, const std::string& format, bool append,
                  const std::string& more_options = "") {
#ifdef TENSORCASK_CNPY_NO_SYNC
    const std::string options = "sync=false format=" + format + more_options;
#else
    const std::string options = "format=" + format + more_options;
#endif
    check((append ? tcask_contents_append : tcask_contents_save)(contents, text(path), options.c_str()));
}

inline Owned<tcask_contents> holding(const char* name, const tcask_tensor* tensor) {
    auto contents = make<tcask_contents>(tcask_contents_new);
    check(tcask_contents_add_tensor(contents.get(), name, tensor));
    return contents;
}

/// Whether an append can be told to replace the member `name` of `path`, which saves opening all the others.
inline bool can_replace_by_option(const std::string& path, const std::string& name) {
    const char* plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-";
    const bool is_named_npz = path.size() >= 4 && path.compare(path.size() - 4, 4, ".npz") == 0;
    return is_named_npz && !name.empty() && name.find_first_not_of(plain) == std::string::npos;
}

/// Writes the archive anew with `tensor` for the member `name`, if it has one: appending would add rows to that.
inline bool replace(const std::string& path, const std::string& name, const tcask_tensor* tensor) {
    tcask_archive* opened = nullptr;
    const tcask_status status = tcask_open(text(path), "format=npz", &opened);
    const Owned<tcask_archive> archive(opened);
    if (status == TCASK_NOT_FOUND) return false;
    check(status);
    const std::string format = get<const char*>(tcask_archive_format, opened);
    if (format != "npz") throw Error(TCASK_TYPE_MISMATCH, path + ": the file is " + format + ", not npz");
    const auto members = names(opened);
    if (std::find(members.begin(), members.end(), name) == members.end()) return false;
    for (const std::string& skipped : list<std::string>(tcask_archive_warnings, opened)) {
        throw Error(TCASK_LOSSY, path + ": replacing an array would lose what is not understood: " + skipped);
    }
    const auto contents = make<tcask_contents>(tcask_contents_new);
    for (const std::string& member : members) {
        const auto old = member == name ? nullptr : make<tcask_tensor>(tcask_archive_tensor, opened, member.c_str());
        check(tcask_contents_add_tensor(contents.get(), member.c_str(), old ? old.get() : tensor));
    }
    write(contents.get(), path, "npz", false);
    return true;
}

}  // namespace detail

/// The array of an .npy file, or of a file of any other format that has just one.
inline NpyArray npy_load(const std::string& fname) {
    const auto archive = detail::open(fname, "format=npy");
    const auto names = detail::names(archive.get());
    // Of several arrays in a row, np.load gives the first too.
    const bool is_npy = std::string("npy") == detail::get<const char*>(tcask_archive_format, archive.get());
    return detail::load(archive.get(), is_npy && names.size() > 1 ? names[0].c_str() : nullptr);
}

/// All arrays of an .npz file, or of a file of any other format.
inline npz_t npz_load(const std::string& fname) {
    const auto archive = detail::open_members(fname);
    npz_t arrays;
    for (const std::string& name : detail::names(archive.get())) {
        arrays.emplace(name, detail::load(archive.get(), name.c_str()));
    }
    return arrays;
}

/// One array, without reading the others.
inline NpyArray npz_load(const std::string& fname, const std::string& varname) {
    return detail::load(detail::open_members(fname).get(), detail::text(varname));
}

/// Writes an .npy file, or with the mode "a" adds rows to it. Their dtype and other axes must be the file's.
template <class T>
void npy_save(const std::string& fname, const T* data, const std::vector<size_t>& shape,
              const std::string& mode = "w") {
    detail::write(detail::holding(nullptr, detail::borrow(data, shape).get()).get(), fname, "npy",
                  detail::appends(mode));
}

/// The same, for a vector as an array of one axis.
template <class T>
void npy_save(const std::string& fname, const std::vector<T>& data, const std::string& mode = "w") {
    npy_save(fname, data.data(), {data.size()}, mode);
}

/// Writes an .npz file of one array, or with the mode "a" adds the array, in place of one that has its name.
template <class T>
void npz_save(const std::string& zipname, const std::string& fname, const T* data, const std::vector<size_t>& shape,
              const std::string& mode = "w") {
    const auto tensor = detail::borrow(data, shape);
    const bool append = detail::appends(mode);
    const bool by_option = append && detail::can_replace_by_option(zipname, fname);
    if (append && !by_option && detail::replace(zipname, fname, tensor.get())) return;
    const auto contents = detail::holding(detail::text(fname), tensor.get());
    detail::write(contents.get(), zipname, "npz", append, by_option ? " replace=" + fname : "");
}

/// The same, for a vector as an array of one axis.
template <class T>
void npz_save(const std::string& zipname, const std::string& fname, const std::vector<T>& data,
              const std::string& mode = "w") {
    npz_save(zipname, fname, data.data(), {data.size()}, mode);
}

}  // namespace cnpy

#endif
