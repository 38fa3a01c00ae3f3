// Makes the calls that standard input lists in one session, and writes their outputs. replay_corpus.py drives it.
// usage: replay lent|buffers METHOD PROGRAM [DATA]...
//
// A call's inputs, and its outputs, are a count and that many tensors. A tensor is its dtype, rank, sizes and length
// in bytes, and then those bytes. Each number has 64 bits.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <unladen.h>

static bool succeeded(UnladenStatus *status) {
    bool is_ok = !status;
    fputs(unladen_status_message(status), stderr);
    unladen_status_free(status);
    return is_ok;
}

static void *read_bytes(size_t len) {
    void *bytes = malloc(len);
    if (len > 0 && fread(bytes, len, 1, stdin) != 1) {
        abort();
    }
    return bytes;
}

static size_t read_number(void) {
    uint64_t number;
    if (fread(&number, sizeof number, 1, stdin) != 1) {
        abort();
    }
    return number;
}

static UnladenTensor read_tensor(void) {
    UnladenTensor tensor = {.dtype = (UnladenDtype)read_number()};
    tensor.rank = read_number();
    size_t *shape = calloc(tensor.rank, sizeof *shape);
    for (size_t dim = 0; dim < tensor.rank; dim++) {
        shape[dim] = read_number();
    }
    tensor.shape = shape;
    tensor.byte_len = read_number();
    tensor.data = read_bytes(tensor.byte_len);
    return tensor;
}

static void write_number(uint64_t number) { fwrite(&number, sizeof number, 1, stdout); }

static void write_tensor(const UnladenTensor *tensor) {
    write_number(tensor->dtype);
    write_number(tensor->rank);
    for (size_t dim = 0; dim < tensor->rank; dim++) {
        write_number(tensor->shape[dim]);
    }
    write_number(tensor->byte_len);
    fwrite(tensor->data, 1, tensor->byte_len, stdout);
}

// With a signature, every output gets a buffer.
static bool call(UnladenSession *session, const char *method, const UnladenSignature *signature) {
    size_t input_count = read_number();
    UnladenTensor *inputs = calloc(input_count, sizeof *inputs);
    for (size_t at = 0; at < input_count; at++) {
        inputs[at] = read_tensor();
    }
    size_t buffer_count = signature ? signature->output_count : 0;
    UnladenBuffer *buffers = calloc(buffer_count, sizeof *buffers);
    for (size_t at = 0; at < buffer_count; at++) {
        size_t len = signature->outputs[at].byte_len;
        buffers[at] = (UnladenBuffer){.output = at, .data = malloc(len), .byte_len = len};
    }

    UnladenCallOptions options = {.buffers = buffers, .buffer_count = buffer_count};
    const UnladenTensor *outputs;
    size_t count;
    bool is_ok = succeeded(unladen_session_run(session, method, inputs, input_count, &options, &outputs, &count));
    // No output may point into an input.
    for (size_t at = 0; at < input_count; at++) {
        free((void *)inputs[at].shape);
        free((void *)inputs[at].data);
    }
    write_number(count);
    for (size_t at = 0; at < count; at++) {
        is_ok &= !signature || outputs[at].byte_len == 0 || outputs[at].data == buffers[at].data;
        write_tensor(&outputs[at]);
    }
    for (size_t at = 0; at < buffer_count; at++) {
        free(buffers[at].data);
    }
    free(buffers);
    free(inputs);
    return is_ok;
}

int main(int count, char **arguments) {
    bool has_buffers = strcmp(arguments[1], "buffers") == 0;
    const char *method = arguments[2];
    size_t file_count = count - 3;
    UnladenSource *files = calloc(file_count, sizeof *files);
    for (size_t at = 0; at < file_count; at++) {
        files[at] = unladen_source_path(arguments[3 + at]);
    }

    UnladenModule *module;
    UnladenSession *session = NULL;
    const UnladenSignature *signature = NULL;
    bool is_ok = succeeded(unladen_module_open(files[0], files + 1, file_count - 1, NULL, &module))
        && succeeded(unladen_module_prepare(module, method, has_buffers ? &signature : NULL))
        && succeeded(unladen_session_new(module, false, &session));
    for (size_t calls = read_number(); is_ok && calls > 0; calls--) {
        is_ok = call(session, method, signature);
    }
    unladen_session_free(session);
    unladen_module_free(module);
    free(files);
    // A sanitizer exits with 1.
    return is_ok ? 0 : 3;
}
