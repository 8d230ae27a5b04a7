/* Power votes, VTCM and the HMX lock. */
#include "dsp.h"
#include "imports.h"

enum { VOTE_HVX = 2, VOTE_CLASS = 3, VOTE_DCVS_2 = 7, VOTE_DCVS_3 = 12, VOTE_HMX = 13, VOTE_HMX_2 = 14 };
enum {
    CLASS_COMPUTE = 4,
    PERFORMANCE = 0x10,
    POWER_SAVER = 4,
    TURBO_PLUS = 7,
    ACQUIRE_MICROSECONDS = 1000000 /* its last holder may be slow to give it up */
};

/* HAP_power_request_t, by the offsets of its bytes. */
typedef struct vote {
    _Alignas(8) uint8_t at[120];
} vote;

static struct {
    uint32_t asked; /* by the call that took what is held */
    resources held;
    unsigned context;
    int hmx_vote; /* the kind that was accepted */
    bool voted;
} state;

static int send(vote v) {
    return HAP_power_set(&state, &v);
}

/* Corner 0 withdraws the vote. */
static int vote_clocks(bool on) {
    const uint8_t corner = on ? TURBO_PLUS : 0, option = on ? PERFORMANCE : POWER_SAVER;
    // clang-format off
    const vote third = {{VOTE_DCVS_3, [8] = 1, !on, option, [16] = 1, [20] = corner, corner, corner,
                         [36] = 1, [40] = corner, corner, corner, [84] = 1, on}};
    // clang-format on
    if (send(third) == 0)
        return 0;
    return send((vote){{VOTE_DCVS_2, [8] = !on, option, [16] = 1, [20] = corner, corner, corner}});
}

static int vote_hmx(int kind, bool on) {
    const uint8_t top = on ? 0xFF : 0;
    return send(kind == VOTE_HMX ? (vote){{VOTE_HMX, [8] = on}}
                                 : (vote){{VOTE_HMX_2, [8] = 1, on, 1, 0, top, top, top, top, top, top}});
}

/* The clocks come first: any other vote without them lowers them. */
static bool power_up(dsp_reply *reply) {
    NEED(FEATURE_POWER | FEATURE_HMX, HAP_power_set);
    const int code = vote_clocks(true);
    if (code != 0)
        return reply_refuse(reply, FEATURE_POWER | FEATURE_HMX, "HAP_power_set refused the clocks", code);
    state.voted = true;
    send((vote){{VOTE_CLASS, [8] = CLASS_COMPUTE}}); /* HVX works without these two */
    send((vote){{VOTE_HVX, [8] = 1}});
    return true;
}

static bool power_hmx(uint32_t architecture, dsp_reply *reply) {
    int kind = architecture >= 0x75 ? VOTE_HMX_2 : VOTE_HMX;
    int code = vote_hmx(kind, true);
    if (code != 0 && kind == VOTE_HMX_2)
        code = vote_hmx(kind = VOTE_HMX, true);
    if (code != 0)
        return reply_refuse(reply, FEATURE_HMX, "HAP_power_set refused to power HMX", code);
    state.hmx_vote = kind;
    return true;
}

static bool acquire_vtcm(bool with_hmx, dsp_reply *reply) {
    const uint32_t lost = FEATURE_VTCM | FEATURE_DMA | FEATURE_HMX;
    static _Alignas(8) uint8_t attributes[512];
    unsigned total = 0, available = 0, size = 0;
    void *vtcm = NULL;
    NEED(lost, compute_resource_acquire);
    NEED(lost, compute_resource_release);
    CALL(lost, compute_resource_query_VTCM, 0, &total, NULL, &available, NULL);
    memset(attributes, 0, sizeof attributes);
    CALL(lost, compute_resource_attr_init, attributes);
    CALL(lost, compute_resource_attr_set_vtcm_param_v2, attributes, total, total, total); /* one page */
    if (with_hmx)
        CALL(lost, compute_resource_attr_set_hmx_param, attributes, 1);
    if (!(state.context = compute_resource_acquire(attributes, ACQUIRE_MICROSECONDS)))
        return reply_refuse(reply, lost, VTCM_IS_BUSY, 0);
    CALL(lost, compute_resource_attr_get_vtcm_ptr_v2, attributes, &vtcm, &size);
    if (!vtcm || (uintptr_t)vtcm % TILE_BYTES || size < 128 * TILE_BYTES)
        return reply_refuse(reply, lost, "the VTCM granted is too small or not aligned", 0);
    state.held.vtcm = vtcm;
    state.held.vtcm_bytes = size;
    return true;
}

static void acquire(const dsp_request *request, dsp_reply *reply) {
    const uint32_t asked = request->features;
    resources_release();
    const bool powered = asked & FEATURE_POWER && power_up(reply);
    if (powered && asked & FEATURE_HMX)
        power_hmx(request->architecture, reply);
    if (asked & FEATURE_VTCM)
        acquire_vtcm(state.hmx_vote != 0, reply);
    state.asked = asked;
    state.held.features = asked & ~reply->refused;
}

static bool lock_hmx(dsp_reply *reply) {
    /* Locking HMX without power succeeds, and resets the whole DSP a few seconds later. */
    if (!state.hmx_vote || !state.held.vtcm)
        return reply_refuse(reply, FEATURE_HMX, "HMX has no power or no VTCM", 0);
    NEED(FEATURE_HMX, compute_resource_hmx_unlock);
    CALL(FEATURE_HMX, compute_resource_hmx_lock, state.context);
    return true;
}

resources resources_begin(const dsp_request *request, dsp_reply *reply) {
    /* What was refused is asked for again only after a rest. A call that needs less keeps what there is. */
    if (request->features & ~state.asked)
        acquire(request, reply);
    resources held = state.held;
    held.features &= request->features;
    if (held.features & FEATURE_HMX && !lock_hmx(reply))
        held.features &= ~FEATURE_HMX;
    return held;
}

void resources_end(resources held) {
    if (held.features & FEATURE_HMX)
        compute_resource_hmx_unlock(state.context);
}

void resources_release(void) {
    if (state.context)
        compute_resource_release(state.context);
    if (state.hmx_vote)
        vote_hmx(state.hmx_vote, false);
    if (state.voted) {
        send((vote){{VOTE_HVX}});
        vote_clocks(false);
    }
    memset(&state, 0, sizeof state);
}
