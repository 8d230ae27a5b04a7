/* Python's operators, and Jinja's forgiving attribute and item access. */
#ifndef JINJA_OPERATORS_H
#define JINJA_OPERATORS_H

#include "text/jinja/value.h"

typedef enum joperator {
    JOP_ADD,
    JOP_SUBTRACT,
    JOP_MULTIPLY,
    JOP_DIVIDE,
    JOP_FLOOR_DIVIDE,
    JOP_MODULO,
    JOP_POWER,
    JOP_CONCAT,
    JOP_EQUAL,
    JOP_NOT_EQUAL,
    JOP_LESS,
    JOP_LESS_EQUAL,
    JOP_GREATER,
    JOP_GREATER_EQUAL,
    JOP_IN,
    JOP_NOT_IN,
} joperator;

jvalue joperator_apply(jinja *j, joperator op, jvalue a, jvalue b);
jvalue joperator_negate(jinja *j, jvalue v);
/* int(x) */
jvalue joperator_truncate(jinja *j, double x);

/* `a.name` tries a method before an item, and `a[key]` an item before a method. What is missing is
 * undefined; looking into the undefined fails. */
jvalue joperator_attribute(jinja *j, jvalue object, const jtext *name);
jvalue joperator_item(jinja *j, jvalue object, jvalue key);
/* A bound that is none is left out. */
jvalue joperator_slice(jinja *j, jvalue object, jvalue start, jvalue stop, jvalue step);

#endif
