#include "engine/pipeline.h"

#include "base/util.h"

program_limits pipeline_limits(const wyrm_engine_options *options) {
    return (program_limits){options->batch, MIN(options->outputs, options->batch), options->sequences,
                            DIV_UP(options->context, PAGE_TOKENS)};
}

wyrm_status pipeline_run(pipeline *p, step s, step_result *result, wyrm_error *err) {
    const int shortlist = s.shortlist;
    for (stage *st = p->stages; st < p->stages + p->n_stages; st++) {
        if (st->plan.starts_at_outputs && s.n_outputs == 0)
            break;
        s.shortlist = st == &p->stages[p->n_stages - 1] ? shortlist : 0;
        TRY(st->device->backend->submit(st->program, &s, err));
        TRY(st->device->backend->wait(st->program, result, err));
        if (st->bytes_read)
            stage_count_bytes(st, &s);
        s.stream = result->values;
    }
    return WYRM_OK;
}

wyrm_status pipeline_reserve(pipeline *p, page_pool pool, int n_pages, wyrm_error *err) {
    for (stage *st = p->stages; st < p->stages + p->n_stages; st++)
        TRY(st->device->backend->reserve(st->program, pool, n_pages, err));
    return WYRM_OK;
}

wyrm_status pipeline_read_page(pipeline *p, page_pool pool, int page, void *portable, wyrm_error *err) {
    for (stage *st = p->stages; st < p->stages + p->n_stages; st++)
        TRY(st->device->backend->read_page(st->program, pool, page, portable, err));
    return WYRM_OK;
}

wyrm_status pipeline_write_page(pipeline *p, page_pool pool, int page, const void *portable,
                                wyrm_error *err) {
    for (stage *st = p->stages; st < p->stages + p->n_stages; st++)
        TRY(st->device->backend->write_page(st->program, pool, page, portable, err));
    return WYRM_OK;
}

wyrm_status pipeline_read_state(pipeline *p, int sequence, float *portable, wyrm_error *err) {
    for (stage *st = p->stages; st < p->stages + p->n_stages; st++)
        TRY(st->device->backend->read_state(st->program, sequence, portable, err));
    return WYRM_OK;
}

wyrm_status pipeline_write_state(pipeline *p, int sequence, const float *portable, wyrm_error *err) {
    for (stage *st = p->stages; st < p->stages + p->n_stages; st++)
        TRY(st->device->backend->write_state(st->program, sequence, portable, err));
    return WYRM_OK;
}

void pipeline_close(pipeline *p) {
    for (stage *st = p->stages; st < p->stages + p->n_stages; st++) {
        if (st->program)
            st->device->backend->unload(st->program);
        st->device->backend->close(st->device);
    }
    arena_free(&p->memory);
    *p = (pipeline){0};
}
