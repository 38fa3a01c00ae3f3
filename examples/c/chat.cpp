// Chats with a language model, taking a message from each line of standard input.
// usage: chat PROGRAM [DATA]...

#include <deque>
#include <iostream>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include <unladen.h>

namespace {

constexpr size_t REPLY_TOKENS = 24;

template <typename T> using Handle = std::unique_ptr<T, void (*)(T *)>;

void check(UnladenStatus *status) {
    Handle<UnladenStatus> owned(status, unladen_status_free);
    if (owned) {
        throw std::runtime_error(unladen_status_message(status));
    }
}

// Calls a function that makes a handle, and takes ownership of that.
template <typename T, typename Function, typename... Arguments>
Handle<T> make(void (*free)(T *), Function function, Arguments... arguments) {
    T *result = nullptr;
    check(function(arguments..., &result));
    return Handle<T>(result, free);
}

bool print(const char *text, size_t len, void *) noexcept {
    std::cout.write(text, static_cast<std::streamsize>(len)).flush();
    return std::cout.good();
}

void chat(UnladenSource program, const std::vector<UnladenSource> &data) {
    auto module = make(unladen_module_free, unladen_module_open, program, data.data(), data.size(), nullptr);
    auto model = make(unladen_language_model_free, unladen_language_model_new, module.get(), nullptr, nullptr);
    auto session = make(unladen_text_session_free, unladen_text_session_new, model.get());

    // Unlike a vector, a deque leaves its strings where the messages point to them.
    std::deque<std::string> texts;
    std::vector<UnladenMessage> messages;
    for (std::string line; std::getline(std::cin, line);) {
        messages.push_back({"user", texts.emplace_back(line).c_str(), nullptr});
        UnladenRequest request{};
        request.messages = messages.data();
        request.message_count = messages.size();
        request.max_tokens = REPLY_TOKENS;
        request.room = REPLY_TOKENS;

        const UnladenReply *reply = nullptr;
        check(unladen_generate(session.get(), &request, print, nullptr, &reply));
        std::cout << '\n';
        if (reply->dropped_turns > 0) {
            std::cerr << "The oldest " << reply->dropped_turns << " turns no longer fit.\n";
        }
        messages.push_back({"assistant", texts.emplace_back(reply->text).c_str(), nullptr});
    }
}

} // namespace

int main(int count, char **arguments) {
    if (count < 2) {
        std::cerr << "usage: chat PROGRAM [DATA]...\n";
        return 2;
    }
    std::vector<UnladenSource> data;
    for (int position = 2; position < count; position++) {
        data.push_back(unladen_source_path(arguments[position]));
    }
    try {
        chat(unladen_source_path(arguments[1]), data);
    } catch (const std::exception &error) {
        std::cerr << "error: " << error.what() << '\n';
        return 1;
    }
    return 0;
}
