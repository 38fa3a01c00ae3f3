//! Many replies at once.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;
use unladen::llm::{
    Adapter, Capacity, Completion, LanguageModel, Lora, Options, Scheduler, Ticket,
};

use crate::rewinding::open;
use crate::{Exported, assert_refused, at_most, checkpoint, edited, fixture};

fn foundation(family: &str) -> LanguageModel {
    Exported::new(&checkpoint(family).lora(Lora::slots(4))).model()
}

/// One adapter at several strengths.
fn adapted(foundation: &LanguageModel, adapter: &str, count: usize) -> Vec<LanguageModel> {
    let with_strength = |step: usize| {
        let folder = edited(adapter, "adapter_config.json", json!({ "lora_alpha": 3 + 5 * step }));
        foundation.with_adapter(&Adapter::read(folder.path(), Default::default()).unwrap()).unwrap()
    };
    (0..count).map(with_strength).collect()
}

fn exactly(tokens: usize) -> Options {
    let mut options = at_most(tokens);
    options.ignores_end = true;
    options.log_probabilities = Some(0);
    options
}

fn submit(scheduler: &mut Scheduler, model: &LanguageModel, prompt: &[u32], len: usize) -> Ticket {
    scheduler.submit(model, model.begin(prompt, &exactly(len)).unwrap()).unwrap()
}

/// The replies that end in the next step.
fn step(scheduler: &mut Scheduler) -> BTreeMap<Ticket, Completion> {
    let report = scheduler.step().into_iter();
    report.filter_map(|it| Some((it.ticket, it.outcome?.unwrap()))).collect()
}

fn finish(scheduler: &mut Scheduler) -> BTreeMap<Ticket, Completion> {
    let mut replies = BTreeMap::new();
    while !scheduler.is_idle() {
        replies.extend(step(scheduler));
    }
    replies
}

fn reused(scheduler: &mut Scheduler, model: &LanguageModel, prompt: &[u32]) -> usize {
    let ticket = submit(scheduler, model, prompt, 1);
    finish(scheduler)[&ticket].reused_tokens
}

/// The memory that the scheduler counts for one cache.
fn cache_bytes(model: &LanguageModel) -> usize {
    let mut scheduler = Scheduler::new(model, &Capacity::default()).unwrap();
    reused(&mut scheduler, model, &[1]);
    scheduler.load().cache_bytes
}

fn with_caches(model: &LanguageModel, count: usize) -> Capacity {
    let mut capacity = Capacity::default();
    capacity.cache_bytes = Some(count * cache_bytes(model));
    capacity
}

/// Checks a reply, or the start of one, against what a new session writes.
#[track_caller]
fn assert_as_alone(model: &LanguageModel, prompt: &[u32], reply: &Completion) {
    let alone = model.session().generate(prompt, &exactly(reply.tokens.len())).unwrap();
    assert_eq!(reply.tokens, alone.tokens);
    for (found, expected) in reply.choices.iter().zip(&alone.choices) {
        assert!((found.chosen.log_probability - expected.chosen.log_probability).abs() < 1e-3);
    }
}

#[test]
fn eight_replies_on_eight_adapters_are_each_as_alone() {
    let foundation = foundation("llama");
    let models = adapted(&foundation, "lora", 8);
    let prompt = [256, 40, 50, 60, 70];
    let mut scheduler = Scheduler::new(&foundation, &Capacity::default()).unwrap();
    let tickets = Vec::from_iter(models.iter().map(|it| submit(&mut scheduler, it, &prompt, 16)));
    assert!(step(&mut scheduler).is_empty());
    assert_eq!(scheduler.load().running, 8);
    let replies = finish(&mut scheduler);
    for (model, ticket) in models.iter().zip(tickets) {
        assert_eq!(replies[&ticket].tokens.len(), 16);
        assert_as_alone(model, &prompt, &replies[&ticket]);
    }
    assert!(BTreeSet::from_iter(replies.values().map(|reply| &reply.tokens)).len() > 4);
}

/// Random arrivals, cancellations and shared prefixes. Gives how many tokens were reused.
fn play_at_random(models: &[LanguageModel], seed: u64) -> usize {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut capacity = with_caches(&models[0], 6);
    capacity.batch = 4;
    capacity.prompt_tokens = 5;
    let mut scheduler = Scheduler::new(&models[0], &capacity).unwrap();
    let mut texts = Vec::from_iter((0..models.len()).map(|model| (model, vec![1, 2, 3])));
    let mut requests = BTreeMap::new();
    let mut reused = 0;
    let mut left = 30;
    while left > 0 || !scheduler.is_idle() {
        if left > 0 && random.u8(0..3) == 0 {
            left -= 1;
            let (same, text) =
                texts[random.usize(texts.len().saturating_sub(5)..texts.len())].clone();
            let model = if random.u8(0..4) == 0 { random.usize(..models.len()) } else { same };
            let kept = if random.bool() { text.len() } else { random.usize(..text.len()) };
            let mut prompt = text[..kept.min(20)].to_vec();
            prompt.extend((0..random.usize(1..6)).map(|_| random.u32(..16)));
            let ticket = submit(&mut scheduler, &models[model], &prompt, random.usize(1..6));
            texts.push((model, prompt.clone()));
            requests.insert(ticket, (model, prompt));
        }
        let mut ended = step(&mut scheduler);
        if let Some(&ticket) = random.choice(requests.keys()).filter(|_| random.u8(0..12) == 0) {
            ended.extend(scheduler.cancel(ticket).map(|reply| (ticket, reply)));
        }
        for (ticket, reply) in ended {
            let (model, prompt) = requests.remove(&ticket).unwrap();
            assert_as_alone(&models[model], &prompt, &reply);
            reused += reply.reused_tokens;
            texts.push((model, [prompt, reply.tokens].concat()));
        }
        assert!(Some(scheduler.load().cache_bytes) <= capacity.cache_bytes);
    }
    assert!(requests.is_empty());
    reused
}

#[test]
fn replies_do_not_depend_on_what_else_comes_and_goes() {
    for family in ["llama", "lfm2", "qwen3_5", "gemma3", "phi3"] {
        let foundation = foundation(family);
        let adapter = if family == "llama" { "lora".into() } else { format!("{family}-lora") };
        let mut models = adapted(&foundation, &adapter, 2);
        models.push(foundation);
        assert!(play_at_random(&models, 7) > 0, "{family}");
    }
}

#[test]
fn executorchs_programs_are_scheduled_too() {
    for name in ["indexed", "one_token", "custom", "quantized", "ring", "convolution"] {
        let model = open(&fixture(&format!("../caches/{name}.pte")));
        assert!(play_at_random(&[model], 3) > 0, "{name}");
    }
}

#[test]
fn a_prompt_reuses_the_longest_prefix_of_the_same_weights() {
    let foundation = foundation("llama");
    let adapter = &adapted(&foundation, "lora", 1)[0];
    let mut scheduler = Scheduler::new(&foundation, &Capacity::default()).unwrap();
    assert_eq!(reused(&mut scheduler, &foundation, &[1, 2, 3, 4, 5, 6]), 0);
    assert_eq!(reused(&mut scheduler, adapter, &[1, 2, 3, 4, 5, 6]), 0);
    assert_eq!(reused(&mut scheduler, &foundation, &[1, 2, 9, 9]), 2);
    // Branching off left the first cache whole.
    assert_eq!(reused(&mut scheduler, &foundation, &[1, 2, 3, 4, 5, 6, 7]), 6);

    submit(&mut scheduler, adapter, &[7, 7, 7, 7], 10);
    step(&mut scheduler);
    assert_eq!(reused(&mut scheduler, adapter, &[7, 7, 7, 8]), 3, "from a running reply");
    scheduler.forget(adapter);
    assert_eq!(reused(&mut scheduler, adapter, &[7, 7, 7, 8]), 0);
}

#[test]
fn the_least_recently_used_cache_goes_first() {
    let model = foundation("llama");
    let mut scheduler = Scheduler::new(&model, &with_caches(&model, 2)).unwrap();
    assert_eq!(scheduler.batch(), 2);
    let prompts: [&[u32]; 6] = [&[1, 1], &[2, 2], &[1, 1, 1], &[3, 3], &[1, 1, 1, 1], &[2, 2, 2]];
    assert_eq!(prompts.map(|prompt| reused(&mut scheduler, &model, prompt)), [0, 0, 2, 0, 3, 0]);
    assert_refused(Scheduler::new(&model, &with_caches(&model, 0)), "more than the budget");
}

#[test]
fn a_running_reply_gets_a_token_for_each_piece_of_a_long_prompt() {
    let model = foundation("llama");
    let mut capacity = Capacity::default();
    capacity.prompt_tokens = 8;
    let mut scheduler = Scheduler::new(&model, &capacity).unwrap();
    let running = submit(&mut scheduler, &model, &[1], 20);
    let long = submit(&mut scheduler, &model, &[2; 64], 1);
    let mut tickets = || Vec::from_iter(scheduler.step().iter().map(|progress| progress.ticket));
    for _ in 0..7 {
        assert_eq!(tickets(), [running]);
    }
    assert_eq!(tickets(), [running, long]);
}

#[test]
fn a_failure_ends_only_its_own_reply() {
    let model = foundation("llama");
    let mut scheduler = Scheduler::new(&model, &Capacity::default()).unwrap();
    let good = submit(&mut scheduler, &model, &[1, 2], 3);
    let bad = submit(&mut scheduler, &model, &[1, 9999], 3);
    let failure = scheduler.step().into_iter().find(|progress| progress.ticket == bad).unwrap();
    assert_refused(failure.outcome.unwrap(), "the token 9999");
    assert_as_alone(&model, &[1, 2], &finish(&mut scheduler)[&good]);

    let other = foundation("lfm2");
    let generation = other.begin(&[1], &exactly(1)).unwrap();
    assert_refused(scheduler.submit(&other, generation), "another foundation");
}
