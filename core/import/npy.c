#include "import/npy.h"

#include "import/assemble.h"
#include "tensor/dtype.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#define MAGIC "\x93NUMPY"
#define VERSION_AT 6
#define LENGTH_AT 8
#define DATA_ALIGNMENT 64

static const char *const type_codes[] = {
    [TRP_BOOL] = "b1", [TRP_I8] = "i1",  [TRP_I16] = "i2", [TRP_I32] = "i4",
    [TRP_I64] = "i8",  [TRP_U8] = "u1",  [TRP_U16] = "u2", [TRP_U32] = "u4",
    [TRP_U64] = "u8",  [TRP_F16] = "f2", [TRP_F32] = "f4", [TRP_F64] = "f8",
};

bool trp_is_npy(trp_bytes file)
{
    return trp_bytes_start_with(file, MAGIC);
}

/* Removes the header from the front of the file, and returns its text: a Python dictionary. */
static const char *take_header(trp_region *region, trp_bytes *file)
{
    int version = file->size > VERSION_AT ? file->data[VERSION_AT] : 1;
    if (version < 1 || version > 3)
        trp_raise(region, TRP_ERR_UNSUPPORTED, "this is .npy version %d; expected 1, 2 or 3",
                  version);
    size_t start = LENGTH_AT + (version == 1 ? sizeof(uint16_t) : sizeof(uint32_t));
    uint32_t length = 0;
    if (file->size >= start)
        memcpy(&length, file->data + LENGTH_AT, start - LENGTH_AT);
    if (file->size < start + length)
        trp_raise(region, TRP_ERR_FORMAT, "the .npy file is truncated inside its header");
    char *text =
        memcpy(trp_region_alloc(region, (size_t)length + 1, 1), file->data + start, length);
    *file = trp_bytes_after(*file, start + length);
    return text;
}

static _Noreturn void raise_bad_entry(trp_region *region, const char *key)
{
    trp_raise(region, TRP_ERR_FORMAT, "the .npy header has no valid '%s'", key);
}

static const char *value_of(trp_region *region, const char *header, const char *key)
{
    const char *found = strstr(header, key);
    const char *colon = found ? strchr(found, ':') : NULL;
    if (!colon)
        raise_bad_entry(region, key);
    return colon + 1 + strspn(colon + 1, " ");
}

static const char *describe_type_code(char code)
{
    return code == 'c'                  ? "complex numbers"
           : code == 'O'                ? "Python objects"
           : code == 'M' || code == 'm' ? "dates or times"
                                        : "an unsupported type";
}

typedef struct element_type {
    trp_dtype dtype;
    bool is_big_endian;
    /* A string is padded with zeros to `width` bytes: of UTF-32, or else of any kind. */
    size_t width;
    bool is_unicode;
} element_type;

static element_type parse_type(trp_region *region, const char *text)
{
    if (*text == '[')
        trp_raise(region, TRP_ERR_UNSUPPORTED,
                  "the array holds records; expected numbers, bools or strings");
    if (*text != '\'' && *text != '"')
        raise_bad_entry(region, "descr");
    text++;
    const char *descr = trp_region_printf(region, "%.*s", (int)strcspn(text, "'\""), text);
    const char *code = descr + strspn(descr, "<>|=");
    const bool is_big_endian = *descr == '>';
    char *end;
    const long length = *code == 'U' || *code == 'S' ? strtol(code + 1, &end, 10) : 0;
    if (length > 0 && length <= INT32_MAX && !*end)
        return (element_type){TRP_STRING, is_big_endian,
                              (size_t)length * (*code == 'U' ? sizeof(int32_t) : 1), *code == 'U'};
    for (size_t dtype = 0; dtype < TRP_COUNTOF(type_codes); dtype++)
        if (type_codes[dtype] && strcmp(code, type_codes[dtype]) == 0)
            return (element_type){(trp_dtype)dtype, is_big_endian,
                                  trp_dtype_size((trp_dtype)dtype)};
    trp_raise(region, TRP_ERR_UNSUPPORTED,
              "the array holds %s ('%s'); expected bools, strings, or integers or floats of up to "
              "64 bits",
              describe_type_code(*code), descr);
}

static trp_literal parse_shape(trp_region *region, const char *text, const char *name,
                               trp_dtype dtype)
{
    if (*text != '(')
        raise_bad_entry(region, "shape");
    TRP_LIST(int64_t) dims = {0};
    /* Python 2 wrote an L after a long integer. */
    for (text++; *(text += strspn(text, "L, ")) != ')';) {
        char *end;
        TRP_PUSH(region, dims, strtoll(text, &end, 10));
        if (end == text)
            raise_bad_entry(region, "shape");
        text = end;
    }
    return trp_shape_literal(region, name, dtype, dims.count, dims.items);
}

static void copy_column_major(const trp_literal *literal, const uint8_t *from, uint8_t *to)
{
    size_t width = trp_dtype_size(literal->dtype);
    size_t strides[TRP_MAX_RANK];
    int64_t position[TRP_MAX_RANK] = {0};
    for (int axis = 0; axis < literal->rank; axis++)
        strides[axis] = axis ? strides[axis - 1] * (size_t)literal->dims[axis - 1] : width;
    for (size_t done = 0, offset = 0; done < literal->size; done += width) {
        memcpy(to + done, from + offset, width);
        for (int axis = literal->rank - 1; axis >= 0; axis--) {
            offset += strides[axis];
            if (++position[axis] < literal->dims[axis])
                break;
            offset -= strides[axis] * (size_t)position[axis];
            position[axis] = 0;
        }
    }
}

static void swap_bytes(uint8_t *elements, size_t size, size_t width)
{
    for (uint8_t *element = elements; element < elements + size; element += width) {
        for (size_t i = 0; i < width / 2; i++) {
            uint8_t first = element[i];
            element[i] = element[width - 1 - i];
            element[width - 1 - i] = first;
        }
    }
}

static trp_string decode_string(trp_region *region, const uint8_t *element, element_type type)
{
    trp_string text = {(const char *)element, type.width};
    if (type.is_unicode) {
        uint8_t *utf8 = TRP_NEW_ARRAY(region, uint8_t, type.width);
        text = (trp_string){(const char *)utf8, 0};
        for (size_t at = 0; at < type.width; at += sizeof(int32_t)) {
            int32_t character;
            memcpy(&character, element + at, sizeof character);
            if (type.is_big_endian)
                swap_bytes((uint8_t *)&character, sizeof character, sizeof character);
            if (!utf8proc_codepoint_valid(character))
                trp_raise(region, TRP_ERR_FORMAT, "a string holds %#x, which is no character",
                          (unsigned)character);
            text.size += (size_t)utf8proc_encode_char(character, utf8 + text.size);
        }
    }
    while (text.size && !text.data[text.size - 1])
        text.size--;
    return text;
}

trp_literal trp_read_npy(trp_region *region, trp_bytes file, const char *name)
{
    const char *header = take_header(region, &file);
    const element_type type = parse_type(region, value_of(region, header, "descr"));
    const trp_dtype dtype = type.dtype;
    bool column_major = *value_of(region, header, "fortran_order") == 'T';
    trp_literal literal = parse_shape(region, value_of(region, header, "shape"), name, dtype);
    const size_t count = literal.size / trp_dtype_size(dtype);
    if (file.size / type.width < count)
        trp_raise(region, TRP_ERR_FORMAT,
                  "the .npy file is truncated: it holds %zu bytes of data, but %s %s needs %.0f",
                  file.size, trp_dtype_name(dtype),
                  trp_format_dims((size_t)literal.rank, literal.dims).text,
                  (double)count * (double)type.width);

    const uint8_t *elements = file.data;
    if (dtype == TRP_STRING) {
        trp_string *strings = TRP_NEW_ARRAY(region, trp_string, count);
        for (size_t i = 0; i < count; i++)
            strings[i] = decode_string(region, file.data + i * type.width, type);
        elements = (const uint8_t *)strings;
    }
    if (column_major) {
        uint8_t *row_major = trp_region_alloc_bulk(region, literal.size);
        copy_column_major(&literal, elements, row_major);
        elements = row_major;
    }
    trp_copy_elements(region, &literal, elements);
    if (type.is_big_endian && dtype != TRP_STRING)
        swap_bytes((uint8_t *)literal.data, literal.size, trp_dtype_size(dtype));
    return literal;
}

/* Writes the characters to `out`, unless that is NULL, and returns how many there are. */
static size_t encode_string(trp_region *region, trp_string text, int32_t *out)
{
    size_t count = 0;
    for (size_t at = 0; at < text.size; count++) {
        int32_t character;
        const utf8proc_ssize_t size = utf8proc_iterate(
            (const uint8_t *)text.data + at, (utf8proc_ssize_t)(text.size - at), &character);
        if (size < 0 || !text.data[text.size - 1])
            trp_raise(
                region, TRP_ERR_UNSUPPORTED,
                "an .npy file cannot hold a string that is not UTF-8, or ends in a zero byte");
        if (out)
            out[count] = character;
        at += (size_t)size;
    }
    return count;
}

static size_t most_characters(trp_region *region, const trp_literal *literal)
{
    const trp_string *strings = literal->data;
    size_t most = 1;
    for (size_t i = 0; i < literal->size / sizeof *strings; i++) {
        const size_t count = encode_string(region, strings[i], NULL);
        most = TRP_MAX(most, count);
    }
    return most;
}

trp_bytes trp_npy_elements(trp_region *region, const trp_literal *literal)
{
    if (literal->dtype != TRP_STRING)
        return (trp_bytes){literal->data, literal->size};
    const trp_string *strings = literal->data;
    const size_t count = literal->size / sizeof *strings, length = most_characters(region, literal);
    int32_t *characters = trp_region_alloc(region, count, length * sizeof *characters);
    for (size_t i = 0; i < count; i++)
        encode_string(region, strings[i], characters + i * length);
    return (trp_bytes){(const uint8_t *)characters, count * length * sizeof *characters};
}

trp_bytes trp_npy_header(trp_region *region, const trp_literal *literal)
{
    if (literal->dtype >= TRP_COUNTOF(type_codes))
        trp_raise(region, TRP_ERR_UNSUPPORTED, "an .npy file cannot hold %s",
                  trp_dtype_name(literal->dtype));
    trp_dims_text dims = trp_format_dims((size_t)literal->rank, literal->dims);
    const char *text =
        trp_region_printf(region, "{'descr': '%c%s', 'fortran_order': False, 'shape': (%.*s%s), }",
                          trp_dtype_size(literal->dtype) > 1 ? '<' : '|',
                          literal->dtype == TRP_STRING
                              ? trp_region_printf(region, "U%zu", most_characters(region, literal))
                              : type_codes[literal->dtype],
                          (int)strlen(dims.text) - 2, dims.text + 1, literal->rank == 1 ? "," : "");
    size_t start = LENGTH_AT + sizeof(uint16_t);
    size_t size = trp_align_up(start + strlen(text) + 1, DATA_ALIGNMENT);
    int length = (int)(size - start);
    const char *header = trp_region_printf(region, MAGIC "%c%c%c%c%-*s\n", 1, 0, length & 0xff,
                                           length >> 8, length - 1, text);
    return (trp_bytes){(const uint8_t *)header, size};
}
