// What tensorcask.hpp and cnpy.h share: exceptions, owned handles and the dtypes of C++ types. It is C++11.
#ifndef TENSORCASK_BASE_HPP
#define TENSORCASK_BASE_HPP

#include <complex>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#include "../tensorcask.h"

namespace tensorcask {

/// What a failed call throws.
class Error : public std::runtime_error {
public:
    /// An error of your own, such as one that a callback throws.
    Error(tcask_status status, const std::string& text) : std::runtime_error(text), status_(status) {}

    /// One of the TCASK_ codes.
    tcask_status status() const noexcept { return status_; }

private:
    tcask_status status_;
};

/// Throws unless a call of the C interface succeeded.
inline void check(tcask_status status) {
    if (status != TCASK_OK) throw Error(status, tcask_last_error());
}

/// A C++ type as the element of a tensor. Specialize it for a type of your own, such as a half.
template <class T, class = void>
struct Element {
    /// The name of its dtype; NULL where it has none.
    static constexpr const char* dtype() { return nullptr; }
};

namespace detail {

constexpr const char* by_size(std::size_t size, const char* one, const char* two, const char* four, const char* eight) {
    return size == 1 ? one : size == 2 ? two : size == 4 ? four : size == 8 ? eight : nullptr;
}

}  // namespace detail

template <class T>
struct Element<T, typename std::enable_if<std::is_integral<T>::value>::type> {
    // A plain char is int8 on every machine, so that one program writes one file.
    static constexpr const char* dtype() {
        return std::is_same<T, bool>::value ? "bool"
               : std::is_signed<T>::value || std::is_same<T, char>::value
                   ? detail::by_size(sizeof(T), "int8", "int16", "int32", "int64")
                   : detail::by_size(sizeof(T), "uint8", "uint16", "uint32", "uint64");
    }
};

template <class T>
struct Element<T, typename std::enable_if<std::is_floating_point<T>::value>::type> {
    static constexpr const char* dtype() {
        return sizeof(T) == 16 ? "float128" : detail::by_size(sizeof(T), nullptr, nullptr, "float32", "float64");
    }
};

template <class T>
struct Element<std::complex<T>, typename std::enable_if<std::is_floating_point<T>::value>::type> {
    static constexpr const char* dtype() {
        return sizeof(T) == 16 ? "complex256" : detail::by_size(sizeof(T), nullptr, nullptr, "complex64", "complex128");
    }
};

template <class T>
struct Element<T, typename std::enable_if<std::is_enum<T>::value>::type>
    : Element<typename std::underlying_type<T>::type> {};

namespace detail {

struct Free {
    void operator()(tcask_archive* handle) const noexcept { tcask_archive_free(handle); }
    void operator()(tcask_tensor* handle) const noexcept { tcask_tensor_free(handle); }
    void operator()(tcask_value* handle) const noexcept { tcask_value_free(handle); }
    void operator()(tcask_labels* handle) const noexcept { tcask_labels_free(handle); }
    void operator()(tcask_block* handle) const noexcept { tcask_block_free(handle); }
    void operator()(tcask_tensormap* handle) const noexcept { tcask_tensormap_free(handle); }
    void operator()(tcask_contents* handle) const noexcept { tcask_contents_free(handle); }
};

template <class T>
using Owned = std::unique_ptr<T, Free>;

/// Calls a function whose last parameter is its result.
template <class T, class Function, class... Arguments>
T get(Function function, Arguments... arguments) {
    T out = T();
    check(function(arguments..., &out));
    return out;
}

/// Calls a function whose result is a new handle.
template <class T, class Function, class... Arguments>
Owned<T> make(Function function, Arguments... arguments) {
    return Owned<T>(get<T*>(function, arguments...));
}

/// Copies the array that a handle shows.
template <class To, class Handle, class From>
std::vector<To> list(tcask_status (*function)(const Handle*, const From**, uint64_t*), const Handle* handle) {
    const From* items = nullptr;
    uint64_t count = 0;
    check(function(handle, &items, &count));
    return std::vector<To>(items, items + count);
}

/// The text for C, which would take a NUL within it for its end, and so name something else.
inline const char* text(const std::string& value) {
    if (value.find('\0') != std::string::npos) throw Error(TCASK_INVALID_ARGUMENT, "a name or a path holds a NUL");
    return value.c_str();
}

/// The product of `first` and all lengths.
template <class Length>
std::size_t product(std::size_t first, const std::vector<Length>& shape) {
    for (Length length : shape) {
        if (length == 0) return 0;
    }
    for (Length length : shape) {
        if (first > SIZE_MAX / length) throw Error(TCASK_LIMIT_EXCEEDED, "the size of the array overflows");
        first *= static_cast<std::size_t>(length);
    }
    return first;
}

}  // namespace detail
}  // namespace tensorcask

#endif
