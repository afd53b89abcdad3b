// DLPack in and out, with the structs of DLPack's own header.
#include <dlpack.h>

#include "expect.h"

static int deletions;
static float values[] = {0, 1, 2, 3, 4, 5, 6};
static int64_t shape[] = {2, 3}, reversed[] = {-3, 1}, endless[] = {INT64_MAX, INT64_MIN}, negative[] = {2, -3};

static void count(DLManagedTensorVersioned* self) {
    EXPECT(self->manager_ctx == &deletions);
    deletions++;
}

static DLManagedTensorVersioned matrix(void) {
    DLTensor tensor = {values, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape, NULL, sizeof(float)};
    deletions = 0;
    return (DLManagedTensorVersioned){{DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION}, &deletions, count, 0, tensor};
}

#define REFUSED(status, words, change)                            \
    in = matrix();                                                \
    change;                                                       \
    FAILS(status, words, tcask_tensor_from_dlpack(&in, &tensor)); \
    EXPECT(deletions == 1 && !tensor)

int main(void) {
    DLManagedTensorVersioned in = matrix(), *out;
    tcask_tensor* tensor;
    OK(tcask_tensor_from_dlpack(&in, &tensor));
    OK(tcask_tensor_to_dlpack(tensor, &out));
    tcask_tensor_free(tensor);
    DLTensor got = out->dl_tensor;
    EXPECT(deletions == 0 && out->version.major == 1 && out->flags == DLPACK_FLAG_BITMASK_READ_ONLY);
    EXPECT(got.data == values + 1 && got.byte_offset == 0 && got.device.device_type == kDLCPU);
    EXPECT(got.ndim == 2 && got.shape[1] == 3 && got.strides[0] == 3 && got.strides[1] == 1);
    EXPECT(got.dtype.code == kDLFloat && got.dtype.bits == 32 && got.dtype.lanes == 1);
    out->deleter(out);
    EXPECT(deletions == 1);

    in = matrix();
    in.dl_tensor.strides = reversed;
    in.dl_tensor.byte_offset = 3 * sizeof(float);
    OK(tcask_tensor_from_dlpack(&in, &tensor));
    OK(tcask_tensor_to_dlpack(tensor, &out));
    tcask_tensor_free(tensor);
    EXPECT(deletions == 1 && out->flags == 0 && !memcmp(out->dl_tensor.data, (float[]){3, 4, 5, 0, 1, 2}, 24));
    out->deleter(out);

    const char* names[] = {"bfloat16",        "float8_e3m4", "float8_e4m3",     "float8_e4m3b11fnuz", "float8_e4m3fn",
                           "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"};
    const int codes[] = {kDLBfloat,        kDLFloat8_e3m4,     kDLFloat8_e4m3, kDLFloat8_e4m3b11fnuz,
                         kDLFloat8_e4m3fn, kDLFloat8_e4m3fnuz, kDLFloat8_e5m2, kDLFloat8_e5m2fnuz,
                         kDLFloat8_e8m0fnu};
    for (int at = 0; at < 9; at++) {
        const char* name;
        OK(tcask_tensor_zeros(names[at], NULL, 0, &tensor));
        OK(tcask_tensor_to_dlpack(tensor, &out));
        tcask_tensor_free(tensor);
        EXPECT(out->dl_tensor.dtype.code == codes[at]);
        OK(tcask_tensor_from_dlpack(out, &tensor));
        OK(tcask_tensor_dtype(tensor, &name));
        EXPECT(SAME(name, names[at]));
        tcask_tensor_free(tensor);
    }
    OK(tcask_tensor_zeros("<U2", NULL, 0, &tensor));
    FAILS(UNSUPPORTED, "<U2", tcask_tensor_to_dlpack(tensor, &out));
    tcask_tensor_free(tensor);

    REFUSED(UNSUPPORTED, "DLPack 2", in.version.major = 2);
    REFUSED(UNSUPPORTED, "device", in.dl_tensor.device.device_type = kDLCUDA);
    REFUSED(UNSUPPORTED, "type 99", in.dl_tensor.dtype.code = 99);
    REFUSED(UNSUPPORTED, "4 lanes", in.dl_tensor.dtype.lanes = 4);
    REFUSED(INVALID_ARGUMENT, "negative", in.dl_tensor.ndim = -1);
    REFUSED(INVALID_ARGUMENT, "negative", in.dl_tensor.shape = negative);
    REFUSED(INVALID_ARGUMENT, "too large", in.dl_tensor.strides = endless);
    REFUSED(INVALID_ARGUMENT, "`shape`", in.dl_tensor.shape = NULL);
    REFUSED(INVALID_ARGUMENT, "`data`", in.dl_tensor.data = NULL);
    return 0;
}
