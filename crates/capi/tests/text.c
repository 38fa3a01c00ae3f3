// Generation with the tiny Llama. `.ci/c` writes its files, with what transformers and PEFT replied.

#include "check.h"

static const UnladenMessage QUESTION = {"user", "Où?", NULL};

typedef struct {
    char text[1024];
    size_t len;
    int pieces_left;
    UnladenTextSession *session;
} Received;

static bool receive(const char *text, size_t len, void *context) {
    Received *received = context;
    CHECK(text[len] == 0 && received->len + len < sizeof received->text);
    memcpy(received->text + received->len, text, len);
    received->len += len;
    FAILS(unladen_generate(received->session, NULL, NULL, NULL, NULL), INVALID_INPUT, "another call");
    return --received->pieces_left != 0;
}

static void keep_warning(const char *message, void *kept) { snprintf(kept, 200, "%s", message); }

static void check_reply(const UnladenLanguageModel *model, const char *expected_tokens) {
    Received received = {.pieces_left = -1};
    OK(unladen_text_session_new(model, &received.session));
    UnladenRequest request = {.messages = &QUESTION, .message_count = 1, .max_tokens = 24};
    const UnladenReply *reply;
    OK(unladen_generate(received.session, &request, receive, &received, &reply));
    CHECK(reply->text_len == received.len && memcmp(reply->text, received.text, received.len + 1) == 0);

    FILE *file = fopen(expected_tokens, "r");
    size_t count = 0;
    for (unsigned token; fscanf(file, "%u", &token) == 1; count++) {
        CHECK(count < reply->token_count && reply->tokens[count] == token);
    }
    CHECK(count == reply->token_count);
    fclose(file);
    unladen_text_session_free(received.session);
}

static void a_reply_ends_for_each_reason(UnladenTextSession *session) {
    // The token 64 is `a`, and 65 is `b`.
    UnladenBias biases[] = {{64, 2500}, {65, 1000}};
    UnladenRequest request = {.text = "x", .max_tokens = 4, .sampling = {.biases = biases, .bias_count = 2}};
    const UnladenReply *reply;
    request.sampling.frequency_penalty = 700;
    OK(unladen_generate(session, &request, NULL, NULL, &reply));
    CHECK(strcmp(reply->text, "aaab") == 0 && reply->stop == UNLADEN_STOP_MAX_TOKENS);

    request.text = reply->text;
    request.stops = (const char *[]){"ab"};
    request.stop_count = 1;
    OK(unladen_generate(session, &request, NULL, NULL, &reply));
    CHECK(strcmp(reply->text, "aa") == 0 && reply->stop == UNLADEN_STOP_STOP_STRING && reply->prompt_tokens == 5);

    request = (UnladenRequest){.text = "x", .sampling = {.biases = biases, .bias_count = 1}};
    OK(unladen_generate(session, &request, NULL, NULL, &reply));
    CHECK(reply->stop == UNLADEN_STOP_CONTEXT_FULL);

    Received received = {.pieces_left = 2, .session = session};
    OK(unladen_generate(session, &request, receive, &received, &reply));
    CHECK(strcmp(reply->text, "aa") == 0 && reply->stop == UNLADEN_STOP_CANCELLED);

    UnladenCancelToken *token = unladen_cancel_token_new();
    unladen_cancel(token);
    request.cancel_token = token;
    OK(unladen_generate(session, &request, NULL, NULL, &reply));
    CHECK(reply->token_count == 0 && reply->stop == UNLADEN_STOP_CANCELLED);
    unladen_cancel_token_free(token);
}

static void a_chat_gets_room_tools_and_variables(UnladenTextSession *session) {
    static char warning[200];
    OK(unladen_on_warning(keep_warning, warning));
    FAILS(unladen_on_warning(keep_warning, NULL), INVALID_INPUT, "already");

    UnladenMessage messages[19];
    for (int at = 0; at < 19; at++) {
        messages[at] = at % 2 ? (UnladenMessage){.json = "{\"role\": \"assistant\", \"content\": \"a\"}"} : QUESTION;
    }
    UnladenRequest request = {.messages = messages, .message_count = 19, .max_tokens = 1};
    const UnladenReply *reply;
    FAILS(unladen_generate(session, &request, NULL, NULL, &reply), INVALID_INPUT, "the context holds");
    CHECK(reply == NULL);
    request.room = 8;
    request.variables = &(UnladenVariable){"thnik", "false"};
    request.variable_count = 1;
    OK(unladen_generate(session, &request, NULL, NULL, &reply));
    CHECK(reply->dropped_turns > 0 && strstr(warning, "no variable \"thnik\""));

    request.tools = (const char *[]){"{\"name\": \"f\"}"};
    request.tool_count = 1;
    FAILS(unladen_generate(session, &request, NULL, NULL, NULL), INVALID_INPUT, "no place for tools");
    request.text = "x";
    FAILS(unladen_generate(session, &request, NULL, NULL, NULL), INVALID_INPUT, "can have no messages");
    FAILS(unladen_generate(session, &(UnladenRequest){0}, NULL, NULL, NULL), INVALID_INPUT, "needs `text`");
    request = (UnladenRequest){.text = "x", .sampling = {.top_p = 2}};
    FAILS(unladen_generate(session, &request, NULL, NULL, NULL), INVALID_INPUT, "top-p");
}

int main(void) {
    UnladenModule *module = open_paths("digits.pte", "digits.ptd");
    UnladenLanguageModel *model;
    FAILS(unladen_language_model_new(module, NULL, NULL, &model), UNSUPPORTED, "not a language model");
    unladen_module_free(module);

    module = open_paths("llama.pte", "llama.ptd");
    OK(unladen_language_model_new(module, "llama", "forward", &model));
    check_reply(model, "llama.txt");
    unladen_language_model_free(model);
    OK(unladen_language_model_new(module, NULL, NULL, &model));
    unladen_module_free(module);
    CHECK(unladen_language_model_context(model) == 64);

    UnladenLanguageModel *adapted;
    FAILS(unladen_language_model_with_adapter(model, "nowhere", &adapted), IO, "nowhere");
    OK(unladen_language_model_with_adapter(model, "lora", &adapted));
    check_reply(adapted, "lora.txt");
    check_reply(model, "llama.txt");
    unladen_language_model_free(adapted);

    UnladenTextSession *session;
    OK(unladen_text_session_new(model, &session));
    unladen_language_model_free(model);
    a_reply_ends_for_each_reason(session);
    a_chat_gets_room_tools_and_variables(session);
    unladen_text_session_free(session);
    return 0;
}
