/* Three bytes choose a width, a height and a filter, and the rest is an image file. */
#include "fuzz/support.h"
#include "media/decode.h"

enum { MOST_PIXELS = 1 << 18 }; /* more would only take time */

void fuzz_prepare(void) {
}

void fuzz_one(str input) {
    image_shape shape = {.width = 1 + (int)fuzz_take_byte(&input) % 64};
    shape.height = 1 + (int)fuzz_take_byte(&input) % 64;
    shape.filter = (resize_filter)(fuzz_take_byte(&input) % 3);
    char *file = fuzz_copy(input, false);
    int width, height;
    image pixels;
    if (fuzz_ok(image_measure((str){file, input.len}, &width, &height, &fuzz_error))) {
        REQUIRE(width > 0 && height > 0);
        if (width * height <= MOST_PIXELS &&
            fuzz_ok(image_decode((str){file, input.len}, shape, &pixels, &fuzz_error))) {
            REQUIRE(pixels.width == shape.width && pixels.height == shape.height);
            image_free(&pixels);
        }
    }
    free(file);
}
