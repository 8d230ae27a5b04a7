/* dump_tensor FILE TENSOR [TYPE_ID]: writes the tensor's values as floats, or encoded in that type. */
#include "gguf/reader.h"

#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    gguf *file;
    if (argc < 3 || gguf_open(argv[1], &file, NULL) != WYRM_OK)
        return 1;
    const gguf_tensor *tensor = gguf_find_tensor(file, argv[2]);
    const tensor_type *target = type_by_id(argc > 3 ? (uint32_t)atoi(argv[3]) : TYPE_F32);
    const size_t count = (size_t)(tensor->dims[0] * tensor->dims[1]);
    float *values = calloc(2 * count, sizeof *values);
    type_decode(tensor->type, tensor->data, values, count);
    type_encode(target, values, values + count, count);
    fwrite(values + count, 1, type_bytes(target, count), stdout);
    free(values);
    gguf_close(file);
    return 0;
}
