// Scalars and attributes for C++17. Include tensorcask.hpp.
#ifndef TENSORCASK_VALUE_HPP
#define TENSORCASK_VALUE_HPP

#include <cmath>
#include <limits>

#include "tensor.hpp"

namespace tensorcask {
namespace detail {

template <class T>
constexpr bool is_text = std::is_convertible_v<const T&, std::string> || std::is_same_v<T, std::string_view>;

template <class T>
constexpr bool is_vector = false;

template <class T>
constexpr bool is_vector<std::vector<T>> = true;

}  // namespace detail

/// A scalar, an attribute, or any other part of a file. Calls that take one also take what it is made from.
class Value : public detail::Handle<tcask_value> {
public:
    /// From a bool, a number or text.
    template <class T, std::enable_if_t<std::is_arithmetic_v<T> || detail::is_text<T>, int> = 0>
    Value(const T& scalar) : Handle(of_scalar(scalar)) {}

    /// From a tensor, whose memory it shares.
    Value(const Tensor& tensor) : Handle(detail::make<tcask_value>(tcask_value_from_tensor, tensor.c_handle())) {}

    /// Numbers and bools become a tensor of their dtype, and anything else a list.
    template <class T>
    Value(const std::vector<T>& items) : Handle(of_vector(items)) {}

    /// How the value is kept: "null", "bool", "int", "float", "text", "bytes", "list", "map" or "tensor".
    std::string kind() const { return detail::get<const char*>(tcask_value_kind, c_handle()); }

    /// The value as a bool, a number, a `std::string`, a `Tensor` or a `std::vector` of one of these, however the
    /// format keeps it. A number must fit T, and an integer type takes no float. A scalar counts as a vector of one.
    template <class T>
    T as() const {
        if constexpr (std::is_same_v<T, bool>) {
            return detail::get<bool>(tcask_value_to_bool, c_handle());
        } else if constexpr (std::is_floating_point_v<T>) {
            return fitted<T>(detail::get<double>(tcask_value_to_float, c_handle()));
        } else if constexpr (std::is_signed_v<T>) {
            return fitted<T>(detail::get<int64_t>(tcask_value_to_int, c_handle()));
        } else if constexpr (std::is_unsigned_v<T>) {
            return fitted<T>(detail::get<uint64_t>(tcask_value_to_uint, c_handle()));
        } else if constexpr (std::is_same_v<T, Tensor>) {
            return Tensor::made(tcask_value_to_tensor, c_handle());
        } else if constexpr (detail::is_vector<T>) {
            return as_vector<typename T::value_type>();
        } else {
            static_assert(std::is_same_v<T, std::string>, "a value cannot be read as this type");
            return detail::get<const char*>(tcask_value_to_text, c_handle());
        }
    }

    /// The number of items in a list, or of entries on a tensor's first axis.
    std::size_t size() const { return detail::get<uint64_t>(tcask_value_length, c_handle()); }

    /// One of those that `size` counts.
    Value item(std::size_t index) const { return made(tcask_value_item, c_handle(), index); }

    /// The keys of a map, in the order of the file.
    std::vector<std::string> keys() const { return detail::list<std::string>(tcask_value_keys, c_handle()); }

    /// Whether a map has this key.
    bool contains(const std::string& key) const {
        tcask_value* found = nullptr;
        const tcask_status status = tcask_value_get(c_handle(), detail::text(key), &found);
        tcask_value_free(found);
        if (status != TCASK_NO_SUCH_TENSOR) check(status);
        return status == TCASK_OK;
    }

    /// What a map has under this key.
    Value at(const std::string& key) const { return made(tcask_value_get, c_handle(), detail::text(key)); }

private:
    friend class Archive;

    explicit Value(detail::Owned<tcask_value> handle) : Handle(std::move(handle)) {}

    template <class Function, class... Arguments>
    static Value made(Function function, Arguments... arguments) {
        return Value(detail::make<tcask_value>(function, arguments...));
    }

    template <class T>
    static detail::Owned<tcask_value> of_scalar(const T& scalar) {
        if constexpr (std::is_same_v<T, bool>) {
            return detail::make<tcask_value>(tcask_value_from_bool, scalar);
        } else if constexpr (std::is_floating_point_v<T>) {
            static_assert(sizeof(T) <= sizeof(double), "a scalar would be rounded to a double; use a Tensor");
            return detail::make<tcask_value>(tcask_value_from_float, static_cast<double>(scalar));
        } else if constexpr (std::is_signed_v<T>) {
            return detail::make<tcask_value>(tcask_value_from_int, static_cast<int64_t>(scalar));
        } else if constexpr (std::is_unsigned_v<T>) {
            return detail::make<tcask_value>(tcask_value_from_uint, static_cast<uint64_t>(scalar));
        } else {
            const std::string text(scalar);
            return detail::make<tcask_value>(tcask_value_from_text, detail::text(text));
        }
    }

    template <class T>
    static detail::Owned<tcask_value> of_vector(const std::vector<T>& items) {
        if constexpr (Element<T>::dtype() != nullptr) {
            return detail::make<tcask_value>(tcask_value_from_tensor, Tensor(items, {items.size()}).c_handle());
        } else {
            std::vector<Value> values;
            std::vector<const tcask_value*> handles;
            for (const T& one : items) handles.push_back(values.emplace_back(one).c_handle());
            return detail::make<tcask_value>(tcask_value_from_list, handles.data(), handles.size());
        }
    }

    template <class T, class Wide>
    static T fitted(Wide number) {
        if constexpr (sizeof(T) < sizeof(Wide)) {
            const bool is_outside = number < std::numeric_limits<T>::lowest() || number > std::numeric_limits<T>::max();
            if (is_outside && !std::isinf(static_cast<double>(number))) {
                throw Error(TCASK_TYPE_MISMATCH, std::to_string(number) + " is no " + detail::dtype_of<T>());
            }
        }
        return static_cast<T>(number);
    }

    template <class T>
    std::vector<T> as_vector() const {
        uint64_t count = 0;
        if (tcask_value_length(c_handle(), &count) != TCASK_OK) {
            std::vector<T> one;
            one.push_back(as<T>());
            return one;
        }
        if constexpr (std::is_arithmetic_v<T>) {
            if (kind() == "tensor") {
                // One read for all of a long series, also where each element is then checked.
                const Tensor all = as<Tensor>();
                if (all.rank() == 1 && all.dtype() == detail::dtype_of<T>()) return all.to_vector<T>();
                return Value(all.load()).each_as<T>(count);
            }
        }
        return each_as<T>(count);
    }

    template <class T>
    std::vector<T> each_as(uint64_t count) const {
        std::vector<T> all;
        for (uint64_t index = 0; index < count; ++index) all.push_back(item(index).template as<T>());
        return all;
    }
};

}  // namespace tensorcask

#endif
