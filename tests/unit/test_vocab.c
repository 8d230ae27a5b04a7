#include "text_vocab.h"

#include "base/utf8.h"

TEST(every_character_survives_a_round_trip) {
    for (uint32_t code = 0; code <= UTF8_MAX_CODE; code++) {
        char bytes[UTF8_MAX_BYTES];
        uint32_t read;
        const size_t size = utf8_encode(code, bytes);
        if (utf8_decode(bytes, size, &read) != (int)size ||
            utf8_unfinished_tail(bytes, size - 1) != size - 1 ||
            read != (code >> 11 == 0x1B ? UTF8_REPLACEMENT : code))
            fail_msg("U+%04X", code);
    }
    static const char *const INVALID[] = {"\x80",         "\xC0\xAF",         "\xE0\x9F\xBF",
                                          "\xED\xA0\x80", "\xF4\x90\x80\x80", "\xE2("};
    for (size_t i = 0; i < COUNT_OF(INVALID); i++)
        assert_int_equal(utf8_decode(INVALID[i], strlen(INVALID[i]), &(uint32_t){0}), 0);
}

TEST(tokens_have_their_roles) {
    for (wyrm_token token = -1; token <= VOCAB_SIZE; token++) {
        assert_int_equal(wyrm_token_ends_generation(vocab, token),
                         token == EOS || token == END_TURN || token == FIM_PAD);
        assert_int_equal(wyrm_token_is_control(vocab, token),
                         token >= UNK && token <= FIM_PAD && token != TOOL);
    }
    assert_int_equal(wyrm_vocab_infill(vocab, WYRM_INFILL_PAD), FIM_PAD);
    assert_int_equal(wyrm_vocab_infill(vocab, WYRM_INFILL_PREFIX), WYRM_NO_TOKEN);
    assert_int_equal(wyrm_vocab_find(vocab, "▁a"), SPACE_A);
    assert_string_equal(wyrm_token_text(vocab, SPACE_A, NULL), " a");
    assert_string_equal(wyrm_token_text(vocab, VOCAB_SIZE, NULL), "");
}

static size_t count_turns(const wyrm_range *plain, size_t n_plain) {
    static const char TEXT[] = "<turn><turn><tool><turn>";
    wyrm_error err;
    wyrm_tokens tokens = {0};
    ASSERT_OK(wyrm_tokenize_guarded(vocab, TEXT, strlen(TEXT), WYRM_TOKENIZE_SPECIAL, plain, n_plain, &tokens,
                                    &err));
    size_t turns = 0, tools = 0;
    for (size_t i = 0; i < tokens.count; i++) {
        turns += tokens.ids[i] == TURN;
        tools += tokens.ids[i] == TOOL;
    }
    wyrm_tokens_free(&tokens);
    assert_int_equal(tools, 1);
    return turns;
}

TEST(guarded_text_spells_no_control_token) {
    assert_int_equal(count_turns(NULL, 0), 3);
    assert_int_equal(count_turns((wyrm_range[]){{6, 18}}, 1), 2);
    assert_int_equal(count_turns((wyrm_range[]){{5, 7}}, 1), 1);
    assert_int_equal(count_turns((wyrm_range[]){{2, 2}, {12, 18}}, 2), 3);
    assert_int_equal(count_turns((wyrm_range[]){{2, 2}, {3, 4}, {23, 24}}, 3), 1);
    assert_int_equal(
        wyrm_tokenize_guarded(vocab, "abc", 3, 0, (wyrm_range[]){{2, 3}, {0, 1}}, 2, &(wyrm_tokens){0}, NULL),
        WYRM_ERR_ARGUMENT);
}

/* Joins the decoder's answers with '|'. */
static void check_decoding(unsigned flags, const wyrm_token *tokens, const char *expected) {
    wyrm_error err;
    wyrm_decoder *decoder;
    strbuf text = {0};
    ASSERT_OK(wyrm_decoder_new(vocab, flags, &decoder, &err));
    do
        strbuf_printf(&text, "%s|", wyrm_decode(decoder, *tokens, NULL));
    while (*tokens++ != WYRM_NO_TOKEN);
    assert_string_equal(text.data, expected);
    strbuf_free(&text);
    wyrm_decoder_free(decoder);
}

TEST(the_decoder_releases_whole_characters) {
    const wyrm_token words[] = {BOS, SPACE_A, SPACE_A, TOOL, EOS, WYRM_NO_TOKEN};
    check_decoding(0, words, "| a| a|<tool>|||");
    check_decoding(WYRM_DECODE_START | WYRM_DECODE_SPECIAL, words, "<s>|a| a|<tool>|</s>||");
    const wyrm_token lead = FIRST_BYTE + 0xE2;
    check_decoding(
        0, (wyrm_token[]){lead, FIRST_BYTE + 0x82, FIRST_BYTE + 0xAC, lead, SPACE_A, lead, WYRM_NO_TOKEN},
        "||€||\xE2 a||\xE2|");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_character_survives_a_round_trip),
        cmocka_unit_test(tokens_have_their_roles),
        cmocka_unit_test(guarded_text_spells_no_control_token),
        cmocka_unit_test(the_decoder_releases_whole_characters),
    };
    return cmocka_run_group_tests(tests, make_vocab, free_vocab);
}
