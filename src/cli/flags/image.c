#include "cli/flags/groups.h"
#include "hub/store.h"

static const option image_options[] = {
    OPTION("-mm --mmproj", "FILE", FILE, image_args, projector,
           "the projector that encodes images (default: the one pulled with the model)"),
    OPTION("--no-mmproj", NULL, ON, image_args, off, "use no projector"),
    OPTION("--image-max-tokens", "N", INT, image_args, max_tokens,
           "most tokens for an image; more see finer detail, and take longer (default: about 256)", .min = 1,
           .max = 4096),
    {0},
};
const option_group image_group = {.title = "Images", .options = image_options};

wyrm_status image_args_apply(const image_args *args, wyrm_model *model, wyrm_error *err) {
    if (args->off)
        return WYRM_OK;
    return args->projector ? wyrm_model_add_projector(model, args->projector, args->max_tokens, err)
                           : model_add_own_projector(model, args->max_tokens, err);
}
