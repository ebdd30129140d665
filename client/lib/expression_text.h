/* From the steps of a map back to the text of an expression, for people. */
#ifndef CK_LIB_EXPRESSION_TEXT_H
#define CK_LIB_EXPRESSION_TEXT_H

#include <stdio.h>

#include "proto/cktile.pb-c.h"

/* The map is not trusted: a value that makes no sense is written as "?". */
void ck_expression_write(const Ckwire__Map *map, FILE *out);

#endif
