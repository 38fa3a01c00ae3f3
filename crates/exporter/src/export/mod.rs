//! One export, from a model to its files.

mod delegation;
mod description;
mod fixed;
mod formats;
mod holdings;
mod identity;
mod placement;
mod progress;
mod refit;
mod report;
mod slots;
mod storage;

use std::collections::BTreeMap;
use std::fmt;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use unladen_data_map::internal::{Checks, Outputs, Routes};
use unladen_data_map::write::Route;
use unladen_program::description::Description;
use unladen_tensor::Bytes;

pub use formats::Formats;
pub use holdings::Holdings;
pub use placement::Place;
pub use refit::{Provenance, Refit};
pub use report::{DelegatedNodes, PortableNodes, Report, StoredWeights, WrittenFile};

use self::delegation::Delegation;
use self::placement::Placement;
use self::progress::Progress;
use self::slots::Slots;
use self::storage::Storage;
use crate::emit::{Context, Emittable, StateArena};
use crate::graph::{Method, Model};
use crate::lowering::{Constants, Partitioner, User};
use crate::passes::{self, Choice, Compressor};
use crate::{Constant, Error, Parameter, Result, WeightFormat};

type PerParameter<T> = Box<dyn Fn(&Parameter) -> T + Send + Sync>;

/// How the format of each weight is chosen.
enum Compression {
    ByName(Formats),
    ByFunction(Box<Choice>),
}

/// Writes a model as a program and any number of data files.
///
/// With no partitioner everything runs on portable operators, and with no [`weights`](Self::weights)
/// the program is self-contained. Equal models and settings give equal files.
///
/// ```
/// use unladen_exporter::graph::Builder;
/// use unladen_exporter::{Constant, Export, Route};
/// use unladen_tensor::ScalarType;
///
/// let b = Builder::new();
/// let x = b.input("x", ScalarType::F32, [1, 3])?;
/// let weight = Constant::from_slice(&[0.5_f32; 6], &[2, 3])?.named("fc.weight")?;
/// b.output("y", b.linear(x, b.constant(weight), None)?);
///
/// let folder = tempfile::tempdir()?;
/// let report = Export::new(b.finish("forward")?)
///     .weights(Route::rest(folder.path().join("model.ptd")))
///     .write(folder.path().join("model.pte"))?;
/// assert_eq!(report.data[0].constant_bytes, 24);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "nothing is exported until `write` is called"]
pub struct Export {
    model: Model,
    partitioners: Vec<Box<dyn Partitioner>>,
    routes: Vec<Route>,
    place: Option<PerParameter<Option<Place>>>,
    swappable: bool,
    named: Option<PerParameter<bool>>,
    compression: Option<Compression>,
    rotates: Option<bool>,
    slots: Option<Slots>,
    metadata: BTreeMap<String, String>,
    config: BTreeMap<String, String>,
    attachments: BTreeMap<String, Bytes>,
    holdings: Option<(String, PerParameter<bool>)>,
    sources: Vec<PathBuf>,
    progress: Progress,
}

impl Export {
    /// An export of a [`Model`], or of one [`Method`].
    pub fn new(model: impl Into<Model>) -> Self {
        Self {
            model: model.into(),
            partitioners: Vec::new(),
            routes: Vec::new(),
            place: None,
            swappable: false,
            named: None,
            compression: None,
            rotates: None,
            slots: None,
            metadata: BTreeMap::new(),
            config: BTreeMap::new(),
            attachments: BTreeMap::new(),
            holdings: None,
            sources: Vec::new(),
            progress: Progress::default(),
        }
    }

    /// Offers `partitioner` whatever the earlier ones left.
    pub fn partitioner(mut self, partitioner: impl Partitioner + 'static) -> Self {
        self.partitioners.push(Box::new(partitioner));
        self
    }

    /// Sends weights to a data file, whether a delegate or a portable operator ends up using them.
    /// The first route that matches a parameter takes it.
    pub fn weights(mut self, route: Route) -> Self {
        self.routes.push(route);
        self
    }

    /// Asks `place` where each parameter goes. Where it has no answer, the routes decide.
    pub fn place_with(
        mut self,
        place: impl Fn(&Parameter) -> Option<Place> + Send + Sync + 'static,
    ) -> Self {
        self.place = Some(Box::new(place));
        self
    }

    /// Makes the program find every weight by name, so that [`Refit`] can write others that fit it.
    ///
    /// ExecuTorch's XNNPACK weight cache takes equal keys for equal bytes, so it must be off, or
    /// cleared, wherever such weights are swapped.
    pub fn swappable(mut self, swappable: bool) -> Self {
        self.swappable = swappable;
        self
    }

    /// Makes only the parameters that `chosen` picks [swappable](Self::swappable).
    pub fn swappable_where(
        mut self,
        chosen: impl Fn(&Parameter) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.named = Some(Box::new(chosen));
        self
    }

    /// Gives linear layers slots for any LoRA adapter of up to `rank`. `targets` are the endings of
    /// their names, such as `query`; with none, every linear layer gets a slot.
    ///
    /// The program is then [swappable](Self::swappable), since an adapter may bring whole modules.
    pub fn lora_slots(
        mut self,
        rank: usize,
        targets: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        self.slots = Some(Slots { rank, targets: targets.into_iter().map(Into::into).collect() });
        self
    }

    /// Stores the weight of each linear layer, convolution and embedding in the format that `choose`
    /// gives it.
    pub fn compress_with(
        mut self,
        choose: impl Fn(&Parameter) -> Option<WeightFormat> + Send + Sync + 'static,
    ) -> Self {
        self.compression = Some(Compression::ByFunction(Box::new(choose)));
        self
    }

    /// Stores weights in these formats, with the care that a language model needs: its sensitive
    /// layers keep eight bits, and its layers are [rotated](Self::rotate_quantized).
    pub fn compress(mut self, formats: impl Into<Formats>) -> Self {
        self.compression = Some(Compression::ByName(formats.into()));
        self
    }

    /// Rotates each run of 32 inputs of a quantized layer by a Hadamard matrix, and its weight
    /// likewise. For one small product more, that spreads outliers, so that an input loses far
    /// less when it is quantized. Language models need it.
    pub fn rotate_quantized(mut self, rotates: bool) -> Self {
        self.rotates = Some(rotates);
        self
    }

    /// Adds a note to the manifest of each data file.
    pub fn metadata(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.metadata.insert(key.into(), value.into());
        self
    }

    /// Gives a model that was built from a config its identity: each field that changes a result.
    #[doc(hidden)]
    pub fn config(mut self, config: BTreeMap<String, String>) -> Self {
        self.config = config;
        self
    }

    /// Adds an entry, such as a tokenizer, to the program's own named data.
    pub fn attach(mut self, key: impl Into<String>, bytes: impl Into<Bytes>) -> Self {
        self.attachments.insert(key.into(), bytes.into());
        self
    }

    /// Attaches the [`Holdings`] of the parameters that `chosen` picks, as JSON.
    #[doc(hidden)]
    pub fn attach_holdings(
        mut self,
        key: impl Into<String>,
        chosen: impl Fn(&Parameter) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.holdings = Some((key.into(), Box::new(chosen)));
        self
    }

    /// Names a file that the model was read from, so that no output can replace it.
    pub fn protect(mut self, source: impl Into<PathBuf>) -> Self {
        self.sources.push(source.into());
        self
    }

    /// Has `report` told, as weights are written, how many of how many bytes are done.
    pub fn on_progress(mut self, report: impl Fn(u64, u64) + Send + Sync + 'static) -> Self {
        self.progress = Progress::new(report);
        self
    }

    /// The model that it would write.
    #[doc(hidden)]
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// Writes the data files and then the program.
    ///
    /// # Errors
    /// The model is invalid, a glob matches nothing, a backend cannot lower its part, or a file
    /// cannot be written. No file has changed then.
    pub fn write(mut self, program: impl AsRef<Path>) -> Result<Report> {
        let path = program.as_ref();
        let _span = tracing::debug_span!("export", program = %path.display()).entered();
        if self.model.methods.is_empty() {
            return Err(Error::NoMethods);
        }
        self.model.validate()?;
        let inputs = mapped_files(self.model.methods.iter().flat_map(|it| it.graph.constants()));
        inputs.require_unchanged()?;
        let sharing = self.model.share_state()?;
        let mut lora_scales = slots::own_scales(&self.model);
        let slots = self.slots.as_ref().map(|slots| slots.add_to(&mut self.model));
        let slots = slots.transpose()?.unwrap_or_default();
        self.swappable |= self.slots.is_some();
        let (placement, rules) = Placement::new(&self, &Routes::new(self.routes.clone())?)?;
        if let Some(slot) = slots.iter().find(|slot| !rules.files.contains_key(*slot)) {
            let problem = format!("`{slot}` would stay in the program; send it to a data file");
            return Err(Error::Slots(problem));
        }
        lora_scales.extend(slots.into_iter().map(|slot| (slot, 1.0)));
        let mut outputs = Outputs::new(&self.sources);
        let create = |file| outputs.create(file);
        let files = placement.files.iter().map(create).collect::<Result<Vec<_>, _>>()?;
        let program = outputs.create(path)?;

        let mut description = description::of_model(&self.model, &sharing)?;
        description.lora_scales = lora_scales;
        let config = std::mem::take(&mut self.config);
        description.computation = identity::computation(&self.model, config, &description);
        let mut constants = Constants::new(rules);
        for method in &mut self.model.methods {
            passes::optimize(&mut method.graph, &constants.rules)?;
        }
        let is_compressed = self.compression.is_some();
        let (choice, rotates) = self.take_compression()?;
        let mut compressor = Compressor::new(&choice, rotates);
        let mut delegation = Delegation::new(&self.partitioners);
        let (mut methods, mut state) = (Vec::new(), StateArena::default());
        for Method { name, mut graph, .. } in std::mem::take(&mut self.model.methods) {
            compressor.run(&mut graph)?;
            delegation.partition(&name, &mut graph, &constants.rules)?;
            passes::finish(&mut graph, &constants.rules)?;
            let method = Emittable::new(graph, &mut constants, User::Kernel);
            state.add(&name, method.graph())?;
            methods.push((name, method));
        }
        let lowered = delegation.lower(&mut constants)?;

        let storage = Storage::new(&constants, &placement)?;
        let streamed = storage.stream(files, path, &mut self.progress)?;
        description::add_constants(&mut description, &streamed.outcomes);
        if self.swappable && !description.swappable {
            tracing::warn!(
                "the program has weights that no refit can make, such as the biases of statically \
                 quantized layers, so it is not swappable after all"
            );
        }
        identity::add_constants(&mut description, &streamed.outcomes)?;
        if let Some((key, chosen)) = self.holdings.take() {
            self.attachments.insert(key, Holdings::of(&streamed.outcomes, &chosen).to_bytes()?);
        }
        let formats = if is_compressed { report::formats(&streamed.outcomes) } else { Vec::new() };
        let mut written = storage.finish(streamed, &self.metadata, &description)?;
        let delegates = lowered.serialize(&written.keys)?;
        let context = Context { keys: &written.keys, state: &state, delegates: &delegates };
        let methods = methods.iter().map(|(name, method)| {
            let emitted = method.emit(name, &context)?;
            description.methods.entry(name.clone()).or_default().assertions = emitted.assertions;
            Ok(emitted.method)
        });
        let methods = methods.collect::<Result<Vec<_>>>()?;

        self.attachments.append(&mut written.named_data);
        self.attachments.insert(Description::KEY.into(), description.to_bytes());
        let mut sink = BufWriter::new(&program);
        let finished = unladen_program::write(&methods, &self.attachments, &mut sink);
        finished.and_then(|()| sink.flush()).map_err(|error| Error::from(error).writing(path))?;
        written.program.bytes = program.metadata()?.len();
        inputs.require_unchanged()?;
        outputs.commit()?;
        let (delegated, portable) = delegation.into_counts();
        Ok(Report { program: written.program, data: written.data, formats, delegated, portable })
    }

    /// The format of each parameter, and whether quantized layers are rotated.
    fn take_compression(&mut self) -> Result<(Box<Choice>, bool)> {
        let mut has_head = false;
        let choice: Box<Choice> = match self.compression.take() {
            None => Box::new(|_| None),
            Some(Compression::ByFunction(choice)) => choice,
            Some(Compression::ByName(formats)) => {
                formats.require_matches(&self.model)?;
                let heads = formats.heads(&self.model);
                has_head = !heads.is_empty();
                Box::new(move |weight| formats.of(weight, &heads))
            }
        };
        Ok((choice, self.rotates.unwrap_or(has_head)))
    }
}

/// The files that the parameters behind `constants` are mapped from.
fn mapped_files<'a>(constants: impl Iterator<Item = &'a Constant>) -> Checks {
    let mut files = Checks::default();
    for bytes in constants.flat_map(Constant::sources).filter_map(Constant::stored_bytes) {
        files.watch(bytes);
    }
    files
}

impl fmt::Debug for Export {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Export").field("routes", &self.routes).finish_non_exhaustive()
    }
}
