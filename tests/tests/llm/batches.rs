//! Sessions that step together, and what their slots cost.

use unladen::Tensor;
use unladen::backend::Profile;
use unladen::export::WeightFormat;
use unladen::llm::{Adapter, Checkpoint, LanguageModel, Lora, Session};

use crate::{Expected, Exported, at_most, checkpoint, fixture};

/// The replies of `models`, each of which starts a step after the one before.
fn replies_together(models: &[LanguageModel], prompts: &[&[u32]]) -> Vec<Vec<u32>> {
    let mut sessions: Vec<_> = models.iter().map(LanguageModel::session).collect();
    let begin = |(model, &prompt): (&LanguageModel, &&[u32])| model.begin(prompt, &at_most(12));
    let mut generations: Vec<_> =
        models.iter().zip(prompts).map(begin).map(Result::unwrap).collect();
    for joined in 1.. {
        let mut pairs: Vec<_> = sessions.iter_mut().zip(&mut generations).take(joined).collect();
        assert!(Session::step_together(&mut pairs).iter().all(Result::is_ok));
        if generations.iter().all(|generation| generation.has_ended()) {
            break;
        }
    }
    generations.into_iter().map(|generation| generation.into_reply().tokens).collect()
}

#[test]
fn each_reply_in_a_batch_is_the_reply_alone() {
    let rows = [
        ("llama", "lora", None),
        ("llama", "rslora", Some(WeightFormat::Int4)),
        ("gemma3", "gemma3-lora", Some(WeightFormat::Int8)),
        ("lfm2", "lfm2-lora", None),
        ("qwen3_5", "qwen3_5-lora", None),
    ];
    for (family, adapter, format) in rows {
        let export = format.into_iter().fold(checkpoint(family), Checkpoint::format);
        let plain = Exported::new(&export.lora(Lora::slots(4))).model();
        let adapted = plain.with_adapter(&Adapter::open(fixture(adapter)).unwrap()).unwrap();
        let models = [adapted.clone(), plain.clone(), adapted, plain];
        let tokens = Expected::of(family).tokens;
        let prompts = [&tokens[..9], &tokens[..1], &tokens[2..7], &tokens[..9]];

        let alone = models
            .iter()
            .zip(prompts)
            .map(|(model, prompt)| model.session().generate(prompt, &at_most(12)).unwrap().tokens);
        assert_eq!(replies_together(&models, &prompts), alone.collect::<Vec<_>>(), "{family}");
    }
}

#[test]
fn an_unknown_token_fails_its_own_reply_only() {
    let model = Exported::new(&checkpoint("llama")).model();
    let mut sessions = [model.session(), model.session()];
    let mut generations = [[5, 99_999], [5, 6]].map(|it| model.begin(&it, &at_most(1)).unwrap());
    let mut pairs: Vec<_> = sessions.iter_mut().zip(&mut generations).collect();
    let results = Session::step_together(&mut pairs);
    assert!(results[0].as_ref().unwrap_err().to_string().contains("99999"));
    let alone = model.session().generate(&[5, 6], &at_most(1)).unwrap();
    assert_eq!(generations[1].reply().tokens, alone.tokens);
}

#[test]
fn empty_slots_add_no_step() {
    let steps = |lora: Lora| {
        let module = Exported::new(&checkpoint("llama").lora(lora)).module();
        let inputs = [Tensor::new(vec![5_i64], [1, 1]), Tensor::new(vec![0_i64], [1])];
        let profile = Profile::default();
        module.session().run_profiled("forward", &inputs.map(Result::unwrap), &profile).unwrap();
        profile.into_events().into_iter().map(|event| event.name).collect::<Vec<_>>()
    };
    assert_eq!(steps(Lora::slots(16)), steps(Lora::None));
}
