/* Greedy generation with a decoder, from token ids to token ids.
 *
 *     generate MODEL COUNT ID...
 *
 * The model takes input_ids, and perhaps attention_mask and position_ids. Its first output is the
 * float32 logits. The state carries its keys and values from run to run. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <troupe/troupe.h>

#define MOST_TOKENS 4096

static int64_t tokens[MOST_TOKENS], ones[MOST_TOKENS], positions[MOST_TOKENS];
static trp_runtime *runtime;
static trp_model *model;
static trp_state *state;
static trp_error error;

static int64_t likeliest_last(const trp_tensor *logits)
{
    int64_t size = trp_tensor_dims(logits)[trp_tensor_rank(logits) - 1], best = 0;
    const float *scores = (const float *)trp_tensor_data(logits) + trp_tensor_count(logits) - size;
    for (int64_t id = 1; id < size; id++)
        if (scores[id] > scores[best])
            best = id;
    return best;
}

/* Feeds the tokens that the state has not seen, and writes the next one to tokens[count]. */
static trp_status extend(size_t count)
{
    size_t seen = trp_state_length(state), input_count = 0;
    const struct {
        const char *name;
        int64_t *elements;
        size_t length;
    } known[] = {{"input_ids", tokens + seen, count - seen},
                 {"attention_mask", ones, count},
                 {"position_ids", positions + seen, count - seen}};
    trp_tensor *tensors[3] = {0}, *logits = NULL;
    trp_input inputs[3];
    trp_status status = TRP_OK;
    for (size_t i = 0; i < trp_model_input_count(model); i++) {
        for (size_t j = 0; j < 3 && status == TRP_OK; j++) {
            if (strcmp(trp_model_input(model, i)->name, known[j].name) != 0)
                continue;
            status = trp_tensor_wrap(runtime, TRP_I64, 2, (int64_t[]){1, (int64_t)known[j].length},
                                     known[j].elements, &tensors[j], &error);
            inputs[input_count++] = (trp_input){known[j].name, tensors[j]};
        }
    }
    trp_run_options options = {sizeof options, .state = state};
    if (status == TRP_OK)
        status = trp_model_run_with(model, &options, inputs, input_count, &logits, 1, &error);
    if (logits && trp_tensor_dtype(logits) == TRP_F32)
        tokens[count] = likeliest_last(logits);
    else if (status == TRP_OK)
        error = (trp_error){status = TRP_ERR_TYPE, "the first output is not float32 logits"};
    trp_tensor_release(logits);
    for (size_t j = 0; j < 3; j++)
        trp_tensor_release(tensors[j]);
    return status;
}

/* The whole number that the text spells, or -1. */
static int64_t parse_number(const char *text)
{
    char *end;
    errno = 0;
    int64_t number = strtoll(text, &end, 10);
    return errno || end == text || *end ? -1 : number;
}

int main(int argc, char **argv)
{
    int64_t wanted = argc > 3 ? parse_number(argv[2]) : 0;
    if (wanted < 1 || wanted > MOST_TOKENS - (argc - 3)) {
        fprintf(stderr, "usage: %s MODEL COUNT ID... (at most %d in all)\n", argv[0], MOST_TOKENS);
        return 2;
    }
    size_t count = 0;
    for (int i = 3; i < argc; i++) {
        if ((tokens[count++] = parse_number(argv[i])) < 0) {
            fprintf(stderr, "'%s' is not a token id\n", argv[i]);
            return 2;
        }
    }
    for (int64_t i = 0; i < MOST_TOKENS; i++) {
        ones[i] = 1;
        positions[i] = i;
    }

    /* Without this, a prompt would get a row of logits for each of its tokens. */
    trp_model_options options = {sizeof options, .last_position = true};
    bool failed = trp_runtime_create(NULL, &runtime, &error) ||
                  trp_model_load(runtime, argv[1], &options, &model, &error) ||
                  trp_state_create(model, NULL, 0, &state, &error);
    while (!failed && wanted-- > 0 && !(failed = extend(count) != TRP_OK))
        printf("%" PRId64 "\n", tokens[count++]);
    if (failed)
        fprintf(stderr, "%s\n", error.message);
    trp_state_release(state);
    trp_model_release(model);
    trp_runtime_destroy(runtime);
    return failed;
}
