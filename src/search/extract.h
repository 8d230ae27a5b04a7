/* The text of a document, which is a text file or a PDF. */
#ifndef SEARCH_EXTRACT_H
#define SEARCH_EXTRACT_H

#include "base/str.h"
#include "hub/watcher.h"

enum { MAX_TEXT_BYTES = 8 << 20, MAX_PDF_BYTES = 64 << 20 };

/* In all of these, messages call the document `name`, and WYRM_ERR_FORMAT means that it is not worth
 * trying again until the file changes. */

/* Fills an empty buffer with a file. One that is too large, or plainly of neither kind, is not read through.
 */
wyrm_status document_read(const char *path, const char *name, strbuf *bytes, wyrm_error *err);

/* Fills an empty buffer with UTF-8 that has plain newlines. A form feed ends each page of a PDF. */
wyrm_status document_text(const char *name, str bytes, const watcher *watch, strbuf *text, wyrm_error *err);

/* The same for a file that the user has chosen, which must not be blank. */
wyrm_status attachment_text(const char *name, str bytes, const watcher *watch, strbuf *text, wyrm_error *err);

/* pdf.c: the same for a PDF, through pdftotext. */
wyrm_status pdf_text(const char *name, str bytes, const watcher *watch, strbuf *text, wyrm_error *err);

#endif
