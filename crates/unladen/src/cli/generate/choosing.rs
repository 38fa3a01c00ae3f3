//! The flags that say how each token is chosen, and when a reply ends.

use unladen::llm::Options;

#[derive(clap::Args)]
#[command(next_help_heading = "Choosing tokens")]
pub(super) struct ChoosingArgs {
    /// The most tokens in a reply [default: the checkpoint's limit, or as many as the context holds]
    #[arg(long, value_name = "N")]
    max_tokens: Option<usize>,
    /// End the reply before this text; repeat for several
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    stop: Vec<String>,
    /// 0 always takes the likeliest token; higher values vary more
    #[arg(long, value_name = "T", default_value_t = 0.0, allow_negative_numbers = true)]
    temperature: f32,
    /// Sample only from the K likeliest tokens; 0 means all
    #[arg(long, value_name = "K", default_value_t = 0)]
    top_k: usize,
    /// Sample only from the likeliest tokens whose probabilities add up to P
    #[arg(long, value_name = "P", default_value_t = 1.0)]
    top_p: f32,
    /// Sample only from tokens that are at least P times as likely as the likeliest
    #[arg(long, value_name = "P", default_value_t = 0.0)]
    min_p: f32,
    /// Make sampling repeatable
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Above 1, make the tokens of the prompt and the reply less likely [default: the checkpoint's]
    #[arg(long, value_name = "FACTOR")]
    repetition_penalty: Option<f32>,
    /// Subtract this from the logit of each token that the reply has
    #[arg(long, value_name = "X", default_value_t = 0.0, allow_negative_numbers = true)]
    presence_penalty: f32,
    /// Subtract this from a token's logit for each time that the reply has it
    #[arg(long, value_name = "X", default_value_t = 0.0, allow_negative_numbers = true)]
    frequency_penalty: f32,
    /// Add to the logit of the token with this id, as in 42=5 or 42=-inf; repeat for several
    #[arg(long, value_name = "ID=BIAS", value_parser = parse_bias)]
    logit_bias: Vec<(u32, f32)>,
}

impl ChoosingArgs {
    pub(super) fn to_options(&self) -> Options {
        let mut options = Options::default();
        options.max_tokens = self.max_tokens;
        options.stop_strings.clone_from(&self.stop);
        let sampling = &mut options.sampling;
        sampling.temperature = self.temperature;
        sampling.top_k = self.top_k;
        sampling.top_p = self.top_p;
        sampling.min_p = self.min_p;
        sampling.seed = self.seed;
        sampling.repetition_penalty = self.repetition_penalty;
        sampling.presence_penalty = self.presence_penalty;
        sampling.frequency_penalty = self.frequency_penalty;
        sampling.logit_bias.extend(self.logit_bias.iter().copied());
        options
    }
}

fn parse_bias(text: &str) -> Result<(u32, f32), &'static str> {
    let parsed = text.split_once('=').and_then(|(id, bias)| id.parse().ok().zip(bias.parse().ok()));
    parsed.ok_or("expected a token's id and a number, as in 42=-1.5")
}
