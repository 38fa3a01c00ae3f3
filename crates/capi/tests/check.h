// What the tests assert with. Unlike `assert`, these are never compiled out.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <unladen.h>

#define CHECK(condition) check(condition, #condition, __LINE__)
#define OK(call) check_status(call, UNLADEN_KIND_OK, "", __LINE__)
#define FAILS(call, kind, words) check_status(call, UNLADEN_KIND_##kind, words, __LINE__)

static void check(bool holds, const char *what, int line) {
    if (!holds) {
        fprintf(stderr, "line %d: %s\n", line, what);
        exit(1);
    }
}

static void check_status(UnladenStatus *status, UnladenKind kind, const char *words, int line) {
    const char *message = unladen_status_message(status);
    check(unladen_status_kind(status) == kind && strstr(message, words), status ? message : "no failure", line);
    unladen_status_free(status);
}

static UnladenModule *open_paths(const char *program, const char *data) {
    UnladenSource weights = unladen_source_path(data);
    UnladenModule *module;
    OK(unladen_module_open(unladen_source_path(program), &weights, data ? 1 : 0, NULL, &module));
    return module;
}
