// Reads a digit with the shipped weights, and again with retrained ones. Run it in examples/digits.

#include <stdio.h>
#include <stdlib.h>

#include <unladen.h>

static const char *const DRAWING[8] = {
    "..#####.",
    ".....##.",
    ".....#..",
    "..#####.",
    "...###..",
    "...##...",
    "...#....",
    "..##....",
};

static void check(UnladenStatus *status) {
    if (status) {
        fprintf(stderr, "error: %s\n", unladen_status_message(status));
        unladen_status_free(status);
        exit(1);
    }
}

static void read_digit(UnladenSession *session, const UnladenTensor *image) {
    // The first output goes to our own memory, and the session lends the second.
    float scores[10];
    UnladenBuffer buffer = {.output = 0, .data = scores, .byte_len = sizeof scores};
    UnladenCallOptions options = {.buffers = &buffer, .buffer_count = 1};
    const UnladenTensor *outputs;
    check(unladen_session_run(session, "forward", image, 1, &options, &outputs, NULL));

    int digit = (int)*(const int64_t *)outputs[1].data;
    printf("%d, with probability %.3f\n", digit, scores[digit]);
}

int main(void) {
    float pixels[8][8];
    for (int row = 0; row < 8; row++) {
        for (int column = 0; column < 8; column++) {
            pixels[row][column] = DRAWING[row][column] == '#';
        }
    }
    size_t shape[] = {1, 1, 8, 8};
    UnladenTensor image = {.dtype = UNLADEN_F32, .shape = shape, .rank = 4, .data = pixels, .byte_len = sizeof pixels};

    UnladenSource weights = unladen_source_path("digits.ptd");
    UnladenModule *module;
    check(unladen_module_open(unladen_source_path("digits.pte"), &weights, 1, NULL, &module));
    UnladenSession *session;
    check(unladen_session_new(module, false, &session));
    read_digit(session, &image);

    UnladenModule *retrained;
    check(unladen_module_with_overlay(module, unladen_source_path("retrained.safetensors"), &retrained));
    check(unladen_session_rebind(session, retrained));
    read_digit(session, &image);

    unladen_session_free(session);
    unladen_module_free(retrained);
    unladen_module_free(module);
    return 0;
}
