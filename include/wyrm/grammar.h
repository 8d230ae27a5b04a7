/* Holding generation to a grammar or a JSON schema; docs/text.md has the notation and the limits. Include
 * <wyrm.h>, not this file. */
#ifndef WYRM_GRAMMAR_H
#define WYRM_GRAMMAR_H

#include "sampler.h"

/* Never changes once made, so threads and samplers may share one. */
typedef struct wyrm_grammar wyrm_grammar;

/* Compiles GBNF, starting from the rule `root`. A control token matches only where it is
 * named, as <|its_spelling|> or <[id]>, or spelled whole inside a literal.
 *
 * With triggers the grammar is lazy: generation is free until it writes one of them, as text or as the token
 * of that spelling, and `root` then matches from the trigger's first byte. The vocabulary must outlive the
 * grammar. */
WYRM_API wyrm_status wyrm_grammar_new(const wyrm_vocab *vocab, const char *gbnf, const char *const *triggers,
                                      size_t n_triggers, wyrm_grammar **grammar, wyrm_error *err);
/* The grammar of the values that a JSON schema allows. It cannot hold some keywords, such as uniqueItems, so
 * pass what was generated to wyrm_grammar_check. */
WYRM_API wyrm_status wyrm_grammar_from_schema(const wyrm_vocab *vocab, const char *schema,
                                              wyrm_grammar **grammar, wyrm_error *err);
WYRM_API void wyrm_grammar_free(wyrm_grammar *grammar);

/* Takes a whole match, without the token that ended generation. If it breaks the schema that the grammar was
 * made from, fails with WYRM_ERR_UNSUPPORTED and names the keyword. */
WYRM_API wyrm_status wyrm_grammar_check(const wyrm_grammar *grammar, const wyrm_token *tokens, size_t count,
                                        wyrm_error *err);

/* Start from {0}. */
typedef struct wyrm_schema_options {
    /* Of the rule that matches a value, "root" if NULL. The other rules' names begin with this and "--", so
     * the rules of several schemas can be joined into one grammar. */
    const char *name;
    /* The part of the schema to match, such as "#/properties/path"; NULL for the whole. */
    const char *pointer;
    /* NULL for JSON. Otherwise the GBNF that opens and closes a string, whose text is then not escaped; keys
     * may be bare. Gemma 4 writes arguments in this way. */
    const char *quote;
    bool python; /* True, False, None and single quotes will do as well */
} wyrm_schema_options;

/* Writes GBNF rules for the values that a JSON schema allows, with no whitespace before or after the value.
 * A keyword that they cannot hold gets a warning. `options` may be NULL. The caller frees `*gbnf` with
 * free(). */
WYRM_API wyrm_status wyrm_schema_to_gbnf(const char *schema, const wyrm_schema_options *options, char **gbnf,
                                         wyrm_error *err);

/* From the next token on, the sampler chooses only what the grammar allows, and ends generation only where
 * the grammar may end. Setting it again starts it again, and NULL removes it. The grammar must have the
 * sampler's vocabulary and outlive this use. */
WYRM_API wyrm_status wyrm_sampler_set_grammar(wyrm_sampler *sampler, const wyrm_grammar *grammar,
                                              wyrm_error *err);

/* Whether the tokens so far are a whole match, as they are without a grammar or before a trigger. If this is
 * false once generation has ended, no token could continue the grammar. */
WYRM_API bool wyrm_sampler_satisfied(const wyrm_sampler *sampler);

#endif
