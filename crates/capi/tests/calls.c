// Sources, buffers, state, cancelling and wrong arguments. `.ci/c` writes the files that it opens.

#define _POSIX_C_SOURCE 200809L

#include <pthread.h>
#include <time.h>

#include "check.h"

static const size_t IMAGE_SHAPE[] = {1, 1, 8, 8};
static const float PIXELS[64] = {[10] = 1, [11] = 1, [19] = 1, [27] = 1};
static const UnladenTensor IMAGE = {UNLADEN_F32, IMAGE_SHAPE, 4, PIXELS, sizeof PIXELS, NULL};

typedef struct {
    char *bytes;
    size_t len;
    int releases;
} Contents;

static Contents read_file(const char *path) {
    FILE *file = fopen(path, "rb");
    CHECK(file && fseek(file, 0, SEEK_END) == 0);
    Contents contents = {.len = (size_t)ftell(file)};
    contents.bytes = malloc(contents.len);
    rewind(file);
    CHECK(fread(contents.bytes, contents.len, 1, file) == 1);
    fclose(file);
    return contents;
}

static void release(void *context) {
    Contents *contents = context;
    contents->releases++;
    free(contents->bytes);
}

static UnladenSource lend(Contents *contents) {
    return unladen_source_bytes(contents->bytes, contents->len, release, contents);
}

// Frees the module, which the session must outlive.
static UnladenSession *into_session(UnladenModule *module) {
    UnladenSession *session;
    OK(unladen_session_new(module, false, &session));
    unladen_module_free(module);
    return session;
}

static float first_score(UnladenSession *session) {
    const UnladenTensor *outputs;
    OK(unladen_session_run(session, "forward", &IMAGE, 1, NULL, &outputs, NULL));
    return *(const float *)outputs[0].data;
}

static void every_kind_of_source_gives_the_same(void) {
    UnladenSession *plain = into_session(open_paths("digits.pte", "digits.ptd"));
    Contents program = read_file("digits.pte");
    Contents weights = read_file("digits.ptd");

    // An archive holds its assets at any offset.
    FILE *archive = tmpfile();
    fputs("abc", archive);
    fwrite(weights.bytes, weights.len, 1, archive);
    fflush(archive);
    UnladenSource range = unladen_source_range(fileno(archive), 3, weights.len);
    UnladenSource too_long = unladen_source_range(fileno(archive), 4, weights.len);
    UnladenSource copied = unladen_source_bytes(program.bytes, program.len, NULL, NULL);
    UnladenModule *module;
    FAILS(unladen_module_open(copied, &too_long, 1, NULL, &module), IO, "offset 4");
    OK(unladen_module_open(copied, &range, 1, NULL, &module));
    fclose(archive);
    free(program.bytes);
    UnladenSession *from_range = into_session(module);
    CHECK(first_score(from_range) == first_score(plain));

    UnladenSource lent = lend(&weights);
    UnladenOptions options = {.threads = 3, .no_mmap = true};
    OK(unladen_module_open(unladen_source_path("digits.pte"), &lent, 1, &options, &module));
    UnladenSession *from_bytes = into_session(module);
    CHECK(first_score(from_bytes) == first_score(plain) && weights.releases == 0);
    unladen_session_free(from_bytes);
    CHECK(weights.releases == 1);
    unladen_session_free(from_range);
    unladen_session_free(plain);
}

static void lent_bytes_are_released_after_a_failure_too(void) {
    Contents files[] = {read_file("digits.ptd"), read_file("digits.ptd"), read_file("digits.ptd")};
    UnladenSource data[] = {unladen_source_range(-1, 0, 9), lend(&files[0])};
    UnladenModule *module = (UnladenModule *)data;
    FAILS(unladen_module_open(unladen_source_path("digits.pte"), data, 2, NULL, &module), INVALID_INPUT, "-1");
    CHECK(module == NULL);
    FAILS(unladen_module_open(lend(&files[1]), NULL, 0, NULL, &module), MALFORMED, "bytes in memory");
    FAILS(unladen_module_with_overlay(NULL, lend(&files[2]), &module), INVALID_INPUT, "`module` is null");
    CHECK(files[0].releases == 1 && files[1].releases == 1 && files[2].releases == 1);
}

static void opening_and_preparing_say_what_is_wrong(void) {
    UnladenSource program = unladen_source_path("digits.pte");
    UnladenSource weights = unladen_source_path("digits.ptd");
    UnladenModule *module;
    FAILS(unladen_module_open(unladen_source_path("nowhere.pte"), NULL, 0, NULL, &module), IO, "nowhere.pte");
    FAILS(unladen_module_open(unladen_source_path(NULL), NULL, 0, NULL, &module), INVALID_INPUT, "`path` is null");
    FAILS(unladen_module_open((UnladenSource){0}, NULL, 0, NULL, &module), INVALID_INPUT, "unladen_source_");
    FAILS(unladen_module_open(unladen_source_bytes(NULL, 9, NULL, NULL), NULL, 0, NULL, &module), INVALID_INPUT, "null");
    FAILS(unladen_module_open(unladen_source_range(999, 0, 9), NULL, 0, NULL, &module), IO, "999");
    FAILS(unladen_module_open(program, NULL, 1, NULL, &module), INVALID_INPUT, "`data` is null");
    FAILS(unladen_module_open(program, NULL, 0, NULL, NULL), INVALID_INPUT, "`result` is null");

    OK(unladen_module_open(program, NULL, 0, NULL, &module));
    CHECK(strcmp(unladen_module_method(module, 0), "forward") == 0 && !unladen_module_method(module, 1));
    FAILS(unladen_module_prepare(module, "forward", NULL), MISSING, "head.weight");
    FAILS(unladen_module_prepare(module, "encode", NULL), NO_SUCH_METHOD, "encode");
    FAILS(unladen_module_prepare(module, "\xff", NULL), INVALID_INPUT, "UTF-8");
    unladen_module_free(module);

    UnladenLimit limit = {"arena", 9};
    UnladenOptions options = {.limits = &limit, .limit_count = 1};
    FAILS(unladen_module_open(program, &weights, 1, &options, &module), INVALID_INPUT, "arena_bytes");
    limit.name = "arena_bytes";
    OK(unladen_module_open(program, &weights, 1, &options, &module));
    FAILS(unladen_module_prepare(module, "forward", NULL), LIMIT, "arena_bytes");
    UnladenModule *other;
    FAILS(unladen_module_with_overlay(module, unladen_source_path("seven.safetensors"), &other), DATA_MISMATCH, "seven");
    unladen_module_free(module);
}

static void a_wrong_call_is_refused_and_does_no_harm(void) {
    UnladenSession *session = into_session(open_paths("digits.pte", "digits.ptd"));
    float expected = first_score(session);
    UnladenTensor wrong[] = {IMAGE, IMAGE, IMAGE, IMAGE, IMAGE, IMAGE, IMAGE};
    const char *words[] = {"but got i32", "99 is no dtype", "256 bytes, not 8", "`data` is null", "`shape` is null",
                           "`shape` cannot have", "no input \"pixles\""};
    wrong[0].dtype = UNLADEN_I32;
    wrong[1].dtype = 99;
    wrong[2].byte_len = 8;
    wrong[3].data = NULL;
    wrong[4].shape = NULL;
    wrong[5].rank = SIZE_MAX;
    wrong[6].name = "pixles";
    for (size_t at = 0; at < sizeof wrong / sizeof *wrong; at++) {
        FAILS(unladen_session_run(session, "forward", &wrong[at], 1, NULL, NULL, NULL), INVALID_INPUT, words[at]);
    }
    FAILS(unladen_session_run(NULL, "forward", &IMAGE, 1, NULL, NULL, NULL), INVALID_INPUT, "`session` is null");
    FAILS(unladen_session_run(session, NULL, &IMAGE, 1, NULL, NULL, NULL), INVALID_INPUT, "`method` is null");
    FAILS(unladen_session_run(session, "forward", NULL, 1, NULL, NULL, NULL), INVALID_INPUT, "`inputs` is null");

    float room[64];
    const UnladenBuffer buffers[][2] = {
        {{0, room, 40}, {1, room + 8, 8}},
        {{0, room, 40}, {1, (void *)PIXELS, 8}},
        {{0, room, 40}, {1, NULL, 8}},
        {{0, room, 39}, {1, room + 10, 8}},
        {{0, room, 40}, {2, room + 10, 8}},
    };
    const char *problems[] = {"overlaps", "overlaps", "null", "39 bytes", "output 2"};
    for (size_t at = 0; at < sizeof buffers / sizeof *buffers; at++) {
        UnladenCallOptions options = {.buffers = buffers[at], .buffer_count = 2};
        FAILS(unladen_session_run(session, "forward", &IMAGE, 1, &options, NULL, NULL), INVALID_INPUT, problems[at]);
    }
    CHECK(first_score(session) == expected);
    unladen_session_free(session);

    unladen_session_free(NULL);
    unladen_module_free(NULL);
    unladen_cancel(NULL);
    CHECK(!unladen_module_method(NULL, 0));
}

static void state_is_listed_read_and_written(void) {
    UnladenModule *module = open_paths("state.pte", NULL);
    const UnladenSignature *signature;
    OK(unladen_module_prepare(module, "forward", &signature));
    CHECK(signature->input_count == 2 && signature->output_count == 4 && signature->state_count == 3);
    const UnladenPort *first = &signature->inputs[0];
    CHECK(first->dtype == UNLADEN_F32 && first->rank == 1 && first->shape[0] == 3 && !first->is_dynamic);
    CHECK(strstr(signature->text, "inputs_1: i64[1]"));

    // By name, in the other order.
    UnladenTensor inputs[] = {
        {UNLADEN_I64, (size_t[]){1}, 1, (int64_t[]){0}, 8, signature->inputs[1].name},
        {UNLADEN_F32, (size_t[]){3}, 1, (float[]){1, 2, 3}, 12, first->name},
    };
    UnladenSession *sessions[2];
    OK(unladen_session_new(module, false, &sessions[0]));
    OK(unladen_session_new(module, false, &sessions[1]));
    const UnladenTensor *outputs[2];
    float at_first[3];
    OK(unladen_session_run(sessions[0], "forward", inputs, 2, NULL, &outputs[0], NULL));
    memcpy(at_first, outputs[0]->data, sizeof at_first);

    const UnladenTensor *state;
    for (size_t at = 0; at < signature->state_count; at++) {
        OK(unladen_session_state(sessions[0], "forward", signature->state[at].name, &state));
        OK(unladen_session_set_state(sessions[1], "forward", signature->state[at].name, state));
        OK(unladen_session_set_state(sessions[0], "forward", signature->state[at].name, state));
    }
    FAILS(unladen_session_state(sessions[1], "forward", "totl", &state), INVALID_INPUT, "total");
    FAILS(unladen_session_set_state(sessions[1], "forward", "total", &IMAGE), INVALID_INPUT, "does not fit");
    for (int at = 0; at < 2; at++) {
        OK(unladen_session_run(sessions[at], "forward", inputs, 2, NULL, &outputs[at], NULL));
    }
    CHECK(memcmp(outputs[0]->data, outputs[1]->data, 12) == 0 && memcmp(outputs[0]->data, at_first, 12) != 0);

    OK(unladen_session_reset(sessions[0]));
    OK(unladen_session_run(sessions[0], "forward", inputs, 2, NULL, &outputs[0], NULL));
    CHECK(memcmp(outputs[0]->data, at_first, 12) == 0);
    unladen_session_free(sessions[0]);
    unladen_session_free(sessions[1]);
    unladen_module_free(module);
}

static float steps[500000];
static float start[64][64];

static void an_output_can_be_the_next_input(void) {
    UnladenSession *session = into_session(open_paths("long_call.pte", NULL));
    start[0][0] = steps[0] = steps[1] = steps[2] = steps[3] = 0.01f;
    UnladenTensor inputs[] = {
        {UNLADEN_F32, (size_t[]){4}, 1, steps, 16, NULL},
        {UNLADEN_F32, (size_t[]){64, 64}, 2, start, sizeof start, NULL},
    };
    const UnladenTensor *outputs;
    static float expected[64][64];
    OK(unladen_session_run(session, "forward", inputs, 2, NULL, &outputs, NULL));
    memcpy(expected, outputs->data, sizeof expected);

    inputs[0] = (UnladenTensor){UNLADEN_F32, (size_t[]){2}, 1, steps, 8, NULL};
    OK(unladen_session_run(session, "forward", inputs, 2, NULL, &outputs, NULL));
    inputs[1] = outputs[0];
    OK(unladen_session_run(session, "forward", inputs, 2, NULL, &outputs, NULL));
    CHECK(memcmp(expected, outputs->data, sizeof expected) == 0);
    unladen_session_free(session);
}

static void *cancel_soon(void *token) {
    nanosleep(&(struct timespec){.tv_nsec = 20000000}, NULL);
    unladen_cancel(token);
    return NULL;
}

static void another_thread_cancels_a_call(void) {
    UnladenSession *session = into_session(open_paths("long_call.pte", NULL));
    UnladenTensor inputs[] = {
        {UNLADEN_F32, (size_t[]){500000}, 1, steps, sizeof steps, NULL},
        {UNLADEN_F32, (size_t[]){64, 64}, 2, start, sizeof start, NULL},
    };
    UnladenCancelToken *token = unladen_cancel_token_new();
    UnladenCallOptions options = {.cancel_token = token};
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, cancel_soon, token) == 0);
    FAILS(unladen_session_run(session, "forward", inputs, 2, &options, NULL, NULL), CANCELLED, "");
    pthread_join(thread, NULL);
    unladen_cancel_token_free(token);
    unladen_session_free(session);
}

int main(void) {
    CHECK(strchr(unladen_version(), '.'));
    every_kind_of_source_gives_the_same();
    lent_bytes_are_released_after_a_failure_too();
    opening_and_preparing_say_what_is_wrong();
    a_wrong_call_is_refused_and_does_no_harm();
    state_is_listed_read_and_written();
    an_output_can_be_the_next_input();
    another_thread_cancels_a_call();
    return 0;
}
