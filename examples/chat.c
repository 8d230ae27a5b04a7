/* Answers each line that you type:  cc chat.c $(pkg-config --cflags --libs wyrm) && ./a.out smollm2-135m */
#include <wyrm.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(call) ((call) == WYRM_OK ? (void)0 : (fprintf(stderr, "%s\n", err.message), exit(1)))

static wyrm_message messages[1000];

int main(int argc, char **argv) {
    wyrm_error err;
    wyrm_model *model;
    wyrm_chat *chat;
    wyrm_engine *engine;
    wyrm_scheduler *scheduler;
    wyrm_start(argv); /* these two reach a phone's GPU */
    wyrm_prepare_device("auto");
    CHECK(wyrm_model_open_named(argc > 1 ? argv[1] : "smollm2-135m", &model, &err));
    CHECK(wyrm_chat_new(wyrm_model_vocab(model), wyrm_model_describe(model)->chat_template, &chat, &err));
    CHECK(wyrm_engine_open(model, NULL, &engine, &err));
    CHECK(wyrm_scheduler_open(engine, NULL, &scheduler, &err));
    char *line = NULL;
    for (size_t count = 0, size; count < 1000 && getline(&line, &size, stdin) > 0; puts("")) {
        messages[count++] = (wyrm_message){"user", strndup(line, strcspn(line, "\r\n"))};
        wyrm_prompt *prompt;
        CHECK(wyrm_chat_messages(chat, messages, count, &prompt, &err));
        wyrm_request request = wyrm_request_defaults();
        request.prompt = prompt;
        request.sampling.temperature = 0;
        wyrm_job *job;
        CHECK(wyrm_scheduler_submit(scheduler, &request, &job, &err));
        for (const wyrm_event *event = NULL; !event || event->kind != WYRM_EVENT_END; fflush(stdout))
            fputs((event = wyrm_job_next(job, -1))->text, stdout);
        const char *answer;
        CHECK(wyrm_job_answer(job, &answer, &err));
        messages[count++] = (wyrm_message){"assistant", strdup(answer)};
        wyrm_job_free(job);
        wyrm_prompt_free(prompt);
    }
    wyrm_scheduler_close(scheduler); /* which stores the conversation's prompt for the next run */
    return 0;
}
