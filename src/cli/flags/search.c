#include "cli/flags/groups.h"
#include "search/compose.h"

static const option search_options[] = {
    OPTION("--docs", "FOLDER", FOLDER, search_args, folder,
           "answer from the text and PDF files in this folder, and name those that were used"),
    OPTION("--embedder", "PATH|NAME", MODEL, search_args, embedder,
           "the model that searches files (default: all-MiniLM-L6-v2, fetched when first needed)"),
    OPTION("--passages", "N", INT, search_args, n_passages,
           "most passages that a search adds to a message (default: 5)", .min = 1, .max = MOST_HITS),
    {0},
};

static void search_defaults(void *args) {
    ((search_args *)args)->n_passages = USUAL_PASSAGES;
}

const option_group search_group = {"Documents", search_options, search_defaults};
const option_group search_tail_group = {"Attached files", search_options + 1, search_defaults};
