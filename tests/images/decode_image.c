/* Usage: decode_image FILE WIDTH HEIGHT FILTER. Prints a line with the upright size and the most KiB that the
 * process has held, and then the resized pixels. */
#include "base/file.h"
#include "media/decode.h"

#include <stdio.h>
#include <stdlib.h>

static wyrm_status decode(const char *path, image_shape shape, wyrm_error *err) {
    static strbuf file, status;
    int width, height;
    image pixels;
    TRY(file_read(path, SIZE_MAX, &file, err));
    TRY(image_measure(strbuf_view(&file), &width, &height, err));
    TRY(image_decode(strbuf_view(&file), shape, &pixels, err));
    TRY(file_read("/proc/self/status", SIZE_MAX, &status, err));
    printf("%d %d %ld\n", width, height, strtol(strstr(status.data, "VmHWM:") + strlen("VmHWM:"), NULL, 10));
    fwrite(pixels.rgb, 3, (size_t)shape.width * (size_t)shape.height, stdout);
    image_free(&pixels);
    return WYRM_OK;
}

int main(int argc, char **argv) {
    int numbers[3];
    if (argc != 5)
        return 2;
    for (int i = 0; i < 3; i++)
        numbers[i] = (int)strtol(argv[2 + i], NULL, 10);
    wyrm_error err;
    if (decode(argv[1], (image_shape){numbers[0], numbers[1], (resize_filter)numbers[2]}, &err) == WYRM_OK)
        return 0;
    fprintf(stderr, "%s\n", err.message);
    return 1;
}
