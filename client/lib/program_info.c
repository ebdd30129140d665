/* A program's definition, for people. Operations are spelled from the schema, so new ones need nothing here.
 */
#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "client/lib/expression_text.h"
#include "client/lib/flat.h"
#include "client/lib/program.h"

typedef struct speller {
    const Ckwire__Program *program;
    const char **names; /* of the variables */
    FILE *out;
} speller;

static void spell_operand(const speller *self, const Ckwire__Operand *operand)
{
    if (operand->tensor_case != CKWIRE__OPERAND__TENSOR_ID || operand->id - 1 >= self->program->n_variables) {
        fputc('?', self->out);
        return;
    }
    const Ckwire__Variable *variable = self->program->variables[operand->id - 1];
    const Ckwire__Layout *layout = operand->layout;
    const char *type = cktile_dtype_name((cktile_dtype)variable->dtype);
    fprintf(self->out, "%s:%s[", self->names[operand->id - 1], type ? type : "?");
    for (size_t i = 0; i < (layout ? layout->n_lengths : variable->n_shape); i++)
        fprintf(self->out, "%s%" PRId64, i ? "," : "", (layout ? layout->lengths : variable->shape)[i]);
    fputs(operand->n_transforms ? "]+transforms" : "]", self->out);
}

static void spell_enum(const speller *self, const ProtobufCEnumDescriptor *type, int number)
{
    const ProtobufCEnumValue *value = protobuf_c_enum_descriptor_get_value(type, number);
    const char *word = value ? strchr(value->name, '_') : NULL;
    for (word = word ? word + 1 : "?"; *word; word++)
        fputc(tolower((unsigned char)*word), self->out);
}

static size_t size_of(ProtobufCType type)
{
    switch (type) {
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_SINT64:
    case PROTOBUF_C_TYPE_UINT64:
    case PROTOBUF_C_TYPE_DOUBLE:
        return sizeof(int64_t);
    case PROTOBUF_C_TYPE_STRING:
    case PROTOBUF_C_TYPE_MESSAGE:
        return sizeof(void *);
    default:
        return sizeof(int32_t);
    }
}

static void spell_fields(const speller *self, const ProtobufCMessage *message);

/* NOLINTNEXTLINE(misc-no-recursion): no message contains itself */
static void spell_value(const speller *self, const ProtobufCFieldDescriptor *field, const void *value,
                        bool alone)
{
    if (field->descriptor == &ckwire__operand__descriptor) {
        spell_operand(self, *(const Ckwire__Operand *const *)value);
    } else if (field->type == PROTOBUF_C_TYPE_MESSAGE) {
        fputs(alone ? "" : "(", self->out);
        spell_fields(self, *(const ProtobufCMessage *const *)value);
        fputs(alone ? "" : " )", self->out);
    } else if (field->type == PROTOBUF_C_TYPE_ENUM) {
        spell_enum(self, field->descriptor, *(const int *)value);
    } else if (field->type == PROTOBUF_C_TYPE_STRING) {
        fputs(*(const char *const *)value, self->out);
    } else if (field->type == PROTOBUF_C_TYPE_FLOAT || field->type == PROTOBUF_C_TYPE_DOUBLE) {
        fprintf(self->out, "%g",
                field->type == PROTOBUF_C_TYPE_FLOAT ? *(const float *)value : *(const double *)value);
    } else {
        fprintf(self->out, "%" PRId64,
                size_of(field->type) == sizeof(int64_t) ? *(const int64_t *)value : *(const int32_t *)value);
    }
}

/* How many values a field has, a default counting for none, and where they are. */
static size_t values_of(const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field,
                        const char **values)
{
    const char *base = (const char *)message;
    *values = base + field->offset;
    if (field->label == PROTOBUF_C_LABEL_REPEATED) {
        memcpy(values, base + field->offset, sizeof *values);
        return *(const size_t *)(base + field->quantifier_offset);
    }
    if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF)
        return *(const uint32_t *)(base + field->quantifier_offset) == field->id;
    if (field->type == PROTOBUF_C_TYPE_STRING)
        return **(const char *const *)*values != '\0';
    return memcmp(*values, &(int64_t){0}, size_of(field->type)) != 0;
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static void spell_fields(const speller *self, const ProtobufCMessage *message)
{
    const ProtobufCMessageDescriptor *type = message->descriptor;
    const bool is_map = type == &ckwire__map__descriptor;
    for (size_t number = 0; number < type->n_fields; number++) {
        const ProtobufCFieldDescriptor *field = &type->fields[number];
        if (is_map && field->descriptor != &ckwire__operand__descriptor)
            continue;
        const char *values = NULL;
        const size_t count = values_of(message, field, &values);
        const bool alone = count == 1 && field->type == PROTOBUF_C_TYPE_MESSAGE &&
                           field->descriptor != &ckwire__operand__descriptor;
        if (count > 0 && type == &ckwire__client_message__descriptor)
            fputs(field->name, self->out);
        else if (count > 0 && !alone)
            fprintf(self->out, " %s=", field->name);
        for (size_t i = 0; i < count && field->type != PROTOBUF_C_TYPE_BYTES; i++) {
            fputs(i ? "," : "", self->out);
            spell_value(self, field, values + i * size_of(field->type), alone);
        }
    }
    if (is_map) {
        fputs(" expression=\"", self->out);
        ck_expression_write((const Ckwire__Map *)message, self->out);
        fputc('"', self->out);
    }
}

/* Each line ends in a NUL. */
static ck_status spell_operations(const speller *self, ck_error *error)
{
    for (size_t i = 0; i < self->program->n_operations; i++) {
        const ProtobufCBinaryData *bytes = &self->program->operations[i];
        ProtobufCMessage *message =
            protobuf_c_message_unpack(&ckwire__client_message__descriptor, NULL, bytes->len, bytes->data);
        if (!message)
            return ck_invalid(error, "operation %zu is not a valid message", i);
        spell_fields(self, message);
        fputc('\0', self->out);
        protobuf_c_message_free_unpacked(message, NULL);
    }
    return CK_OK;
}

static ck_status name_variables(speller *self, ck_arena *arena, ck_error *error)
{
    enum {
        NAME_BYTES = 32
    };
    const size_t count = self->program->n_variables;
    self->names = ck_arena_allocate(arena, count * (sizeof *self->names + NAME_BYTES));
    if (!self->names)
        return ck_no_memory(error);
    for (size_t i = 0, weights = 0; i < count; i++) {
        const Ckwire__Variable *variable = self->program->variables[i];
        const bool is_weight = variable->kind == CKWIRE__VARIABLE_KIND__VARIABLE_WEIGHT;
        char *name = (char *)(self->names + count) + i * NAME_BYTES;
        snprintf(name, NAME_BYTES, is_weight ? "weight.%zu" : "t%zu", is_weight ? weights++ : i + 1);
        self->names[i] = ck_parameter_flags(variable->kind) ? variable->name : name;
    }
    return CK_OK;
}

static size_t keep_variables(ck_flat *b, const speller *self, bool weights,
                             const cktile_variable_info *const **kept)
{
    const cktile_variable_info **list = ck_flat_take(b, self->program->n_variables * sizeof *list);
    size_t count = 0;
    for (size_t i = 0; i < self->program->n_variables; i++) {
        const Ckwire__Variable *from = self->program->variables[i];
        const unsigned flags = ck_parameter_flags(from->kind);
        if (weights ? from->kind != CKWIRE__VARIABLE_KIND__VARIABLE_WEIGHT : flags == 0)
            continue;
        cktile_variable_info info = {
            sizeof info, ck_flat_text(b, self->names[i]), flags, (cktile_dtype)from->dtype, from->n_shape,
            NULL,        from->tensor_scale_count};
        info.lengths = ck_flat_keep(b, from->shape, from->n_shape * sizeof *from->shape);
        const cktile_variable_info *item = ck_flat_keep(b, &info, sizeof info);
        if (list)
            list[count] = item;
        count++;
    }
    *kept = list;
    return count;
}

static void keep_info(ck_flat *b, const speller *self, const char *lines)
{
    cktile_program_info *first = ck_flat_take(b, sizeof *first);
    cktile_program_info info = {sizeof info, .operation_count = self->program->n_operations};
    info.parameter_count = keep_variables(b, self, false, &info.parameters);
    info.weight_count = keep_variables(b, self, true, &info.weights);
    const char **operations = ck_flat_take(b, info.operation_count * sizeof *operations);
    for (size_t i = 0; i < info.operation_count; i++, lines += strlen(lines) + 1) {
        const char *line = ck_flat_text(b, lines);
        if (operations)
            operations[i] = line;
    }
    info.operations = operations;
    if (first)
        *first = info;
}

static ck_status describe(speller *self, cktile_program_info **info, ck_error *error)
{
    char *lines = NULL;
    size_t size = 0;
    self->out = open_memstream(&lines, &size);
    if (!self->out)
        return ck_no_memory(error);
    const ck_status status = spell_operations(self, error);
    const bool written = !ferror(self->out);
    if (fclose(self->out) == 0 && written && status == CK_OK) {
        ck_flat b = {0};
        keep_info(&b, self, lines);
        b = (ck_flat){.memory = malloc(b.used)};
        keep_info(&b, self, lines);
        *info = (cktile_program_info *)b.memory;
    }
    free(lines);
    return status != CK_OK || *info ? status : ck_no_memory(error);
}

ck_status ck_definition_describe(ProtobufCBinaryData definition, cktile_program_info **info, ck_error *error)
{
    if (!info)
        return ck_invalid(error, "info is NULL");
    *info = NULL;
    ck_arena arena;
    Ckwire__Program *program = NULL;
    ck_status status = ck_definition_read(definition, &arena, &program, error);
    speller self = {.program = program};
    if (status == CK_OK)
        status = name_variables(&self, &arena, error);
    if (status == CK_OK)
        status = describe(&self, info, error);
    ck_arena_clear(&arena);
    return status;
}

cktile_status cktile_program_describe(const cktile_program *program, cktile_program_info **info,
                                      cktile_error *error)
{
    ck_error cause;
    const ck_status status = program ? ck_definition_describe(program->definition, info, &cause)
                                     : ck_invalid(&cause, "program is NULL");
    if (status == CK_OK)
        (*info)->temporary_bytes = program->temporary_bytes;
    return ck_export(status, &cause, error);
}
