/* Describes a photo:  cc describe.c $(pkg-config --cflags --libs wyrm) && ./a.out smolvlm-256m < photo.jpg */
#include <wyrm.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(call) ((call) == WYRM_OK ? (void)0 : (fprintf(stderr, "%s\n", err.message), exit(1)))

static const char question[] = "{\"messages\": [{\"role\": \"user\", \"content\": [{\"type\": \"image\"},"
                               "{\"type\": \"text\", \"text\": \"Describe this picture.\"}]}]}";
static char file[64 << 20];

int main(int argc, char **argv) {
    wyrm_error err;
    wyrm_model *model;
    wyrm_chat *chat;
    wyrm_prompt *prompt;
    wyrm_engine *engine;
    wyrm_scheduler *scheduler;
    wyrm_start(argv); /* these two reach a phone's GPU */
    wyrm_prepare_device("auto");
    const wyrm_image photo = {file, fread(file, 1, sizeof file, stdin)};
    CHECK(wyrm_model_open_named(argc > 1 ? argv[1] : "smolvlm-256m", &model, &err)); /* with its projector */
    CHECK(wyrm_chat_for_model(model, NULL, &chat, &err));
    CHECK(wyrm_chat_prompt_with_images(chat, question, strlen(question), &photo, 1, &prompt, &err));
    CHECK(wyrm_engine_open(model, NULL, &engine, &err));
    CHECK(wyrm_scheduler_open(engine, NULL, &scheduler, &err));
    wyrm_request request = wyrm_request_defaults();
    request.prompt = prompt;
    request.sampling.temperature = 0;
    request.max_tokens = 100;
    wyrm_job *job;
    const char *answer;
    CHECK(wyrm_scheduler_submit(scheduler, &request, &job, &err));
    CHECK(wyrm_job_answer(job, &answer, &err));
    puts(answer);
    wyrm_job_free(job);
    wyrm_scheduler_close(scheduler); /* which stores the photo's rows for the next run */
    return 0;
}
