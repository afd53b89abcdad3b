// Labels, blocks and TensorMaps for C++17. Include tensorcask.hpp.
#ifndef TENSORCASK_LABELLED_HPP
#define TENSORCASK_LABELLED_HPP

#include <map>
#include <optional>

#include "tensor.hpp"

namespace tensorcask {
namespace detail {

template <class Function, class Handle>
std::map<std::string, std::string> pairs(Function function, const Handle* handle) {
    const char *const *keys = nullptr, *const *values = nullptr;
    uint64_t count = 0;
    check(function(handle, &keys, &values, &count));
    std::map<std::string, std::string> all;
    for (uint64_t at = 0; at < count; ++at) all.emplace(keys[at], values[at]);
    return all;
}

/// Labels and blocks are cheap to copy: copies share a handle.
template <class T>
class Shared {
public:
    /// The handle, for calls of the C interface. It stays ours.
    const T* c_handle() const noexcept { return handle_.get(); }

protected:
    explicit Shared(Owned<T> handle) : handle_(std::move(handle)) {}

private:
    std::shared_ptr<const T> handle_;
};

template <class Wrapper>
auto c_handles(const std::vector<Wrapper>& wrappers) {
    std::vector<decltype(wrappers[0].c_handle())> handles;
    for (const Wrapper& wrapper : wrappers) handles.push_back(wrapper.c_handle());
    return handles;
}

}  // namespace detail

/// Named int32 columns, and a row for each entry of an axis. No two rows are equal. They never change.
class Labels : public detail::Shared<tcask_labels> {
public:
    /// From the names of the columns, and the values row by row.
    Labels(const std::vector<std::string>& names, const std::vector<int32_t>& values) : Shared(build(names, values)) {}

    /// The names of the columns.
    std::vector<std::string> names() const { return detail::list<std::string>(tcask_labels_names, c_handle()); }

    /// The number of rows.
    std::size_t size() const { return matrix().second; }

    /// The values, row by row.
    const int32_t* values() const { return matrix().first; }

    /// The number of the row that equals `row`.
    std::optional<std::size_t> position(const std::vector<int32_t>& row) const {
        const int64_t found = detail::get<int64_t>(tcask_labels_position, c_handle(), row.data(), row.size());
        return found < 0 ? std::nullopt : std::optional<std::size_t>(found);
    }

private:
    friend class Archive;
    friend class TensorBlock;
    friend class TensorMap;

    explicit Labels(detail::Owned<tcask_labels> handle) : Shared(std::move(handle)) {}

    static detail::Owned<tcask_labels> build(const std::vector<std::string>& names,
                                             const std::vector<int32_t>& values) {
        const std::size_t rows = names.empty() ? 0 : values.size() / names.size();
        if (rows * names.size() != values.size())
            throw Error(TCASK_INVALID_ARGUMENT, "the values do not fill whole rows");
        std::vector<const char*> texts;
        for (const std::string& name : names) texts.push_back(detail::text(name));
        return detail::make<tcask_labels>(tcask_labels_new, texts.data(), texts.size(), values.data(), rows);
    }

    std::pair<const int32_t*, uint64_t> matrix() const {
        std::pair<const int32_t*, uint64_t> found;
        check(tcask_labels_values(c_handle(), &found.first, &found.second));
        return found;
    }
};

/// An array with Labels for each axis, and its gradients. It never changes.
class TensorBlock : public detail::Shared<tcask_block> {
public:
    /// From values of shape [samples, components..., properties]. Each gradient comes with its parameter.
    TensorBlock(const Tensor& values, const Labels& samples, const std::vector<Labels>& components,
                const Labels& properties, const std::vector<std::pair<std::string, TensorBlock>>& gradients = {})
        : Shared(build(values, samples, components, properties, gradients)) {}

    /// The loaded array, which shares the block's memory.
    Tensor values() const { return Tensor(detail::make<tcask_tensor>(tcask_block_values, c_handle())); }

    /// The Labels of the first axis.
    Labels samples() const { return labels(0); }

    /// The Labels of each axis between the first and the last.
    std::vector<Labels> components() const {
        std::vector<Labels> all;
        for (std::size_t axis = 1, last = values().rank() - 1; axis < last; ++axis) all.push_back(labels(axis));
        return all;
    }

    /// The Labels of the last axis.
    Labels properties() const { return labels(values().rank() - 1); }

    /// The parameters that there are gradients for.
    std::vector<std::string> gradients() const { return detail::list<std::string>(tcask_block_gradients, c_handle()); }

    /// The gradient with respect to `parameter`.
    TensorBlock gradient(const std::string& parameter) const {
        return TensorBlock(detail::make<tcask_block>(tcask_block_gradient, c_handle(), detail::text(parameter)));
    }

private:
    friend class Archive;
    friend class TensorMap;

    explicit TensorBlock(detail::Owned<tcask_block> handle) : Shared(std::move(handle)) {}

    Labels labels(std::size_t axis) const {
        return Labels(detail::make<tcask_labels>(tcask_block_labels, c_handle(), axis));
    }

    static detail::Owned<tcask_block> build(const Tensor& values, const Labels& samples,
                                            const std::vector<Labels>& components, const Labels& properties,
                                            const std::vector<std::pair<std::string, TensorBlock>>& gradients) {
        auto handles = detail::c_handles(components);
        handles.insert(handles.begin(), samples.c_handle());
        handles.push_back(properties.c_handle());
        auto block = detail::make<tcask_block>(tcask_block_new, values.c_handle(), handles.data(), handles.size());
        for (const auto& [parameter, gradient] : gradients) {
            check(tcask_block_add_gradient(block.get(), detail::text(parameter), gradient.c_handle()));
        }
        return block;
    }
};

/// A block for each row of its keys, and some text about it.
class TensorMap : public detail::Handle<tcask_tensormap> {
public:
    /// From a block for each row of `keys`. It shares their memory.
    TensorMap(const Labels& keys, const std::vector<TensorBlock>& blocks)
        : Handle(detail::make<tcask_tensormap>(tcask_tensormap_new, keys.c_handle(), detail::c_handles(blocks).data(),
                                               blocks.size())) {}

    /// The keys, which have a row for each block.
    Labels keys() const { return Labels(detail::make<tcask_labels>(tcask_tensormap_keys, c_handle())); }

    /// The number of blocks.
    std::size_t size() const { return keys().size(); }

    /// The block of a row of the keys.
    TensorBlock block(std::size_t row) const {
        return TensorBlock(detail::make<tcask_block>(tcask_tensormap_block, c_handle(), row));
    }

    /// The text that is kept with the map.
    std::map<std::string, std::string> info() const { return detail::pairs(tcask_tensormap_info, c_handle()); }

    /// Adds or replaces an entry of the info.
    void set_info(const std::string& key, const std::string& value) {
        check(tcask_tensormap_set_info(c_handle(), detail::text(key), detail::text(value)));
    }

private:
    friend class Archive;

    explicit TensorMap(detail::Owned<tcask_tensormap> handle) : Handle(std::move(handle)) {}
};

}  // namespace tensorcask

#endif
