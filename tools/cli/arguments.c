#include "arguments.h"

#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_CLIENTS 1024
#define MAX_TOKENS (1 << 24)
#define MAX_SECONDS 1e6

enum {
    RUN = 1,
    CHECK = 2,
    BENCH = 4,
    INSPECT = 8,
    DEVICES = 16,
    PLUGIN_CHECK = 32,
    RUNNING = RUN | CHECK | BENCH,
    LOADING = RUNNING | INSPECT,
    ALL = LOADING | DEVICES | PLUGIN_CHECK,
};

typedef struct command_row {
    const char *name;
    unsigned bit;
    command_fn *run;
    const char *operands;
    size_t least, most;
    const char *summary;
} command_row;

static const command_row commands[] = {
    {"run", RUN, command_run, "MODEL", 1, 1, "Run a model on tensor files"},
    {"check", CHECK, command_check, "DIR...", 1, SIZE_MAX, "Run ONNX test-case folders"},
    {"bench", BENCH, command_bench, "MODEL", 1, 1, "Time a model"},
    {"inspect", INSPECT, command_inspect, "MODEL", 1, 1, "Show a model's inputs, outputs and plan"},
    {"devices", DEVICES, command_devices, "", 0, 0, "List the plugins and their devices"},
    {"plugin-check", PLUGIN_CHECK, command_plugin_check, "FILE.so [CASE]...", 1, SIZE_MAX,
     "Test a plugin against a plain reference"},
};

/* getopt_long's code for an operand, and for the first option that has no letter. */
#define OPERAND 1
#define FIRST_LONG_ONLY 256

typedef struct argument {
    trp_region *region;
    const struct option_row *option;
    const char *text;
    cli_options *options;
    void *field; /* Among them: the row's. */
} argument;

typedef struct option_row {
    unsigned commands;
    const char *name, *value, *help;
    void (*apply)(argument value);
    size_t field;
    double most; /* For a number. */
    char letter;
} option_row;

static _Noreturn void reject(argument value, const char *expected)
{
    trp_raise(value.region, TRP_ERR_ARGUMENT, "--%s takes %s, not '%s'", value.option->name,
              expected, value.text);
}

static double parse_real(argument value, double least, double most)
{
    char *end;
    double number = strtod(value.text, &end);
    if (end == value.text || *end || !(number >= least && number <= most))
        reject(value, trp_region_printf(value.region, "a number from %g to %g", least, most));
    return number;
}

/* Reads the digits at the front, and returns what follows them; NULL if there are none. */
static const char *take_whole(const char *text, size_t *out)
{
    char *end;
    errno = 0;
    *out = strtoull(text, &end, 10);
    return *text >= '0' && *text <= '9' && !errno ? end : NULL;
}

static void set_count(argument value)
{
    size_t count, most = (size_t)value.option->most;
    const char *rest = take_whole(value.text, &count);
    if (!rest || *rest || count < 1 || count > most)
        reject(value, trp_region_printf(value.region, "a whole number from 1 to %zu", most));
    *(size_t *)value.field = count;
}

static void set_bytes(argument value)
{
    static const char *const suffixes[] = {"", "K", "M", "G"};
    size_t count;
    const char *rest = take_whole(value.text, &count);
    for (size_t i = 0; rest && i < TRP_COUNTOF(suffixes); i++) {
        if (strcasecmp(rest, suffixes[i]) == 0 && count <= SIZE_MAX >> 10 * i) {
            *(size_t *)value.field = count << 10 * i;
            return;
        }
    }
    reject(value, "a number of bytes, such as 1000000 or 64M");
}

static void add_dim(argument value)
{
    const char *equals = strrchr(value.text, '=');
    size_t size;
    const char *rest = equals ? take_whole(equals + 1, &size) : NULL;
    if (!rest || *rest || size > INT64_MAX)
        reject(value, "NAME=N");
    const char *name =
        trp_region_printf(value.region, "%.*s", (int)(equals - value.text), value.text);
    TRP_PUSH(value.region, value.options->dims, {name, (int64_t)size});
}

static void set_format(argument value)
{
    if (strcmp(value.text, "npy") != 0 && strcmp(value.text, "pb") != 0)
        reject(value, "npy or pb");
    value.options->format = *value.text == 'n' ? TRP_FORMAT_NPY : TRP_FORMAT_PB;
}

static void set_path(argument value)
{
    if (!*value.text)
        reject(value, "a path");
    *(const char **)value.field = value.text;
}

/* Options after a colon would swallow what follows, so they move into brackets. */
static const char *append_device(trp_region *region, const char *list, const char *device)
{
    if (!list)
        return device;
    const char *colon = list + strcspn(list, ":[");
    while (*colon == '[' && (colon = strstr(colon, "],")))
        colon += strcspn(colon, ":[");
    if (!colon || !*colon)
        return trp_region_printf(region, "%s,%s", list, device);
    return trp_region_printf(region, "%.*s[%s],%s", (int)(colon - list), list, colon + 1, device);
}

static void add_device(argument value)
{
    trp_model_options *model = &value.options->model;
    model->device = append_device(value.region, model->device, value.text);
}

static void add_word(argument value)
{
    TRP_PUSH(value.region, *(word_list *)value.field, value.text);
}

static void set_flag(argument value)
{
    *(bool *)value.field = true;
}

static void set_real(argument value)
{
    *(double *)value.field = parse_real(value, 0, value.option->most);
}

static void set_timeout(argument value)
{
    value.options->run.timeout_ns = (uint64_t)(parse_real(value, 1e-3, MAX_SECONDS * 1e3) * 1e6);
}

static void set_precision(argument value)
{
    if (trp_set_precision(&value.options->model, value.text, NULL) != TRP_OK)
        reject(value, "fp32, fp16, bf16 or fast");
}

#define FIELD(member) offsetof(cli_options, member)

static const option_row options[] = {
    {RUN | BENCH | INSPECT | PLUGIN_CHECK, "input", "NAME=FILE", "an input, as an .npy or .pb file",
     add_word, FIELD(inputs), .letter = 'i'},
    {RUN, "output", "DIR", "write DIR/output_0.npy, DIR/output_1.npy, ...", set_path,
     FIELD(output_path), .letter = 'o'},
    {INSPECT, "output", "PAGE.html", "also write a page that draws the model", set_path,
     FIELD(output_path), .letter = 'o'},
    {RUN, "format", "npy|pb", "the format of the output files (default npy)", set_format},
    {RUN, "dump", "DIR", "write what each launch makes, as .npy files", set_path, FIELD(dump_dir)},
    {RUN, "check-finite", NULL, "fail at the first NaN or infinity, and name its node", set_flag,
     FIELD(check_finite)},
    {BENCH | INSPECT | PLUGIN_CHECK, "dim", "NAME=N",
     "a free dimension's size in made-up inputs (default 1)", add_dim},
    {PLUGIN_CHECK, "model", "FILE", "check the launches of this model, not the cases", set_path,
     FIELD(model_path)},
    {CHECK, "rtol", "X", "relative tolerance (default 1e-3)", set_real, FIELD(rtol), 1e30},
    {CHECK, "atol", "X", "absolute tolerance (default 1e-7)", set_real, FIELD(atol), 1e30},
    {BENCH, "seconds", "S", "how long to measure (default 2)", set_real, FIELD(seconds),
     MAX_SECONDS},
    {BENCH, "clients", "N", "threads that run the model at once (default 1)", set_count,
     FIELD(clients), MAX_CLIENTS},
    {BENCH, "generate", "N", "time a decoder as it makes N tokens, with its state", set_count,
     FIELD(generate), MAX_TOKENS},
    {BENCH, "prompt", "N", "the tokens in the prompt for --generate (default 200)", set_count,
     FIELD(prompt), MAX_TOKENS},
    {BENCH, "profile", NULL, "also time each launch", set_flag, FIELD(profile)},
    {ALL, "workers", "N", "threads that compute (default: the usable CPUs)", set_count,
     FIELD(workers), TRP_MAX_WORKERS},
    {LOADING, "device", "NAME[:OPTIONS]", "where to run (default cpu); repeat it for a list",
     add_device},
    {LOADING, "strict-device", NULL, "fail rather than fall back to the CPU", set_flag,
     FIELD(model.strict_device)},
    {LOADING | DEVICES, "plugin-dir", "DIR", "also look for plugins there", add_word,
     FIELD(plugin_dirs)},
    {LOADING, "precision", "TYPE", "fp32 (default), fp16 or bf16 weights, or fast products",
     set_precision},
    {LOADING, "no-fuse", NULL, "one launch for each primitive", set_flag, FIELD(model.no_fuse)},
    {LOADING, "last-position", NULL, "compute only the last position's logits", set_flag,
     FIELD(model.last_position)},
    {LOADING, "memory-limit", "BYTES", "for intermediate tensors; takes K, M or G", set_bytes,
     FIELD(memory_limit)},
    {RUNNING, "timeout", "MS", "fail a run that takes longer", set_timeout},
    {RUNNING, "trace", "FILE", "record a trace, for troupe-trace or Perfetto", set_path,
     FIELD(trace_path)},
    {ALL, "json", NULL, "print one JSON object", set_flag, FIELD(json)},
    {ALL, "help", NULL, "show this help", .letter = 'h'},
};

/* For getopt_long. */
static int code_of(const option_row *row)
{
    return row->letter ? row->letter : FIRST_LONG_ONLY + (int)(row - options);
}

static void print_overview(void)
{
    puts("Usage: troupe COMMAND [OPTION]...\n"
         "Runs tensor graphs: ONNX models and JSON graphs.\n");
    for (const command_row *row = commands; row < commands + TRP_COUNTOF(commands); row++)
        printf("  %-12s %-17s %s\n", row->name, row->operands, row->summary);
    puts("\n`troupe COMMAND --help` lists a command's options; `troupe --version` the version.");
}

static void print_command_help(trp_region *region, const command_row *command)
{
    printf("Usage: troupe %s [OPTION]... %s\n%s.\n\n", command->name, command->operands,
           command->summary);
    for (const option_row *row = options; row < options + TRP_COUNTOF(options); row++) {
        if (row->commands & command->bit)
            printf("  %3s --%-22s %s\n",
                   row->letter ? trp_region_printf(region, "-%c,", row->letter) : "",
                   trp_region_printf(region, "%s %s", row->name, row->value ? row->value : ""),
                   row->help);
    }
}

static const option_row *find_option(const command_row *command, int code)
{
    const option_row *found = NULL;
    for (const option_row *row = options; row < options + TRP_COUNTOF(options); row++)
        if (code_of(row) == code && (!found || row->commands & command->bit))
            found = row;
    return found;
}

/* `words` starts with the command's name. Returns false if it asks for help. */
static bool parse_options(trp_region *region, const command_row *command, int count, char **words,
                          cli_options *out)
{
    struct option long_options[TRP_COUNTOF(options) + 1] = {{0}};
    for (size_t i = 0; i < TRP_COUNTOF(options); i++)
        long_options[i] =
            (struct option){options[i].name, options[i].value != NULL, NULL, code_of(&options[i])};

    for (int previous = 0, code;
         (code = getopt_long(count, words, "-:hi:o:", long_options, NULL)) != -1; previous = code) {
        /* One -i may be followed by several NAME=FILE. */
        if (code == OPERAND && previous == 'i' && strchr(optarg, '='))
            code = 'i';
        const option_row *option = find_option(command, code);
        if (code == 'h')
            return false;
        if (code == OPERAND)
            TRP_PUSH(region, out->operands, optarg);
        else if (option && option->commands & command->bit)
            option->apply((argument){region, option, optarg, out, (char *)out + option->field});
        else if (option)
            trp_raise(region, TRP_ERR_ARGUMENT, "%s has no option --%s", command->name,
                      option->name);
        else if (code == ':')
            trp_raise(region, TRP_ERR_ARGUMENT, "%s needs a value", words[optind - 1]);
        else if (optopt && optopt < FIRST_LONG_ONLY)
            trp_raise(region, TRP_ERR_ARGUMENT, "unknown option '-%c'", optopt);
        else
            trp_raise(region, TRP_ERR_ARGUMENT, "unknown option '%s'", words[optind - 1]);
    }
    while (optind < count)
        TRP_PUSH(region, out->operands, words[optind++]);
    return true;
}

command_fn *parse_arguments(trp_region *region, int count, char **words, cli_options *out)
{
    if (count < 2)
        trp_raise(region, TRP_ERR_ARGUMENT, "a command is needed");
    const char *first = words[1];
    if (strcmp(first, "--help") == 0 || strcmp(first, "-h") == 0 || strcmp(first, "help") == 0) {
        print_overview();
        return NULL;
    }
    if (strcmp(first, "--version") == 0) {
        printf("troupe %s\n", trp_version());
        return NULL;
    }
    const command_row *command = commands;
    while (strcmp(command->name, first) != 0)
        if (++command == commands + TRP_COUNTOF(commands))
            trp_raise(region, TRP_ERR_ARGUMENT, "unknown command '%s'", first);

    *out = (cli_options){.model.size = sizeof out->model,
                         .run.size = sizeof out->run,
                         .clients = 1,
                         .seconds = 2,
                         .rtol = 1e-3,
                         .atol = 1e-7};
    if (!parse_options(region, command, count - 1, words + 1, out)) {
        print_command_help(region, command);
        return NULL;
    }
    if (out->operands.count < command->least)
        trp_raise(region, TRP_ERR_ARGUMENT, "%s needs %s", command->name, command->operands);
    if (out->operands.count > command->most)
        trp_raise(region, TRP_ERR_ARGUMENT, "unexpected argument '%s'",
                  out->operands.items[command->most]);
    return command->run;
}
