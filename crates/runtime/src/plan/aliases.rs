//! Leaves out copies that keep every byte where it is.
//!
//! Exporters put such copies around delegates, and plan the source's slot for reuse as soon as the
//! copy is made. A source whose slot is then reused too soon moves to a place of its own, where it
//! lasts for as long as either is read.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::mem;

use unladen_program::model::{Method, Slot};
use unladen_tensor::Access;
use unladen_tensor::store::Arena;

use super::extent::{Extent, Extents, Place};
use super::memory::UNPLANNED;
use super::steps::View;
use super::{Fallback, Step, Steps, Target};

/// The arena of activations. Another may hold state that only other methods read.
const ACTIVATIONS: usize = 1;

/// New places may take this many bytes, and this fraction of the activations' arena. A large copy
/// costs little beside the step that made its source, and is not worth more memory.
const SPARE_BYTES: usize = 64 << 10;
const SPARE_SHARE: usize = 32;

/// What one step writes to one slot, until the slot is reused.
struct Buffer {
    extent: Extent,
    /// The steps that write it and that last read it. Step `n` counts as `n + 1`, after the inputs.
    first: usize,
    last: usize,
    /// The step that next writes any of its slot.
    overwritten: Option<usize>,
    /// It is state, or changes after it is made.
    pinned: bool,
    /// The tensor that writes it, if that is dynamic. Such a copy may be made after all, in another
    /// place, so nothing may look for it by its slot.
    dynamic: Option<usize>,
    /// The buffer that holds its bytes, which is itself unless it is a copy that was left out.
    root: usize,
}

/// Which buffer each value is a part of.
struct Buffers {
    all: Vec<Buffer>,
    of_value: Vec<Option<usize>>,
    /// The latest buffer at each place.
    current: BTreeMap<Place, usize>,
    written: Extents,
    /// What was read before anything wrote it.
    carried: Extents,
}

/// The tensors that no longer lie where the program put them.
#[derive(Default)]
pub(super) struct Moved {
    /// Where each such value lies.
    pub(super) slots: BTreeMap<usize, Slot>,
    /// How much of the arena [`UNPLANNED`] they take.
    pub(super) len: usize,
}

/// Turns each copy that can be left out into a view.
pub(super) fn leave_out_copies(method: &Method, steps: &mut Steps) -> Moved {
    let views = mem::take(&mut steps.views);
    let Some(mut buffers) = (!views.is_empty()).then(|| Buffers::trace(method, steps)).flatten()
    else {
        return Moved::default();
    };
    let join = |view: View| {
        let copy = steps.arguments_of(&steps.steps[view.step]).last()?.value;
        Some((buffers.join(method, view.source, copy)?, view))
    };
    let joined: Vec<_> = views.into_iter().filter_map(join).collect();
    let mut roots = joined.iter().map(|&(root, _)| root).collect();
    let moved = buffers.place(method, &mut roots);
    for (_, view) in joined.into_iter().filter(|(root, _)| roots.contains(root)) {
        turn_into_view(method, steps, view);
    }
    moved
}

fn turn_into_view(method: &Method, steps: &mut Steps, view: View) {
    let Step::Call(call) = &mut steps.steps[view.step] else { return };
    let original = steps.arguments[call.arguments.clone()].to_vec();
    let [first, .., last] = &mut steps.arguments[call.arguments.clone()] else { return };
    (first.value, last.access) = (view.source, Access::View);
    let result = last.value;
    let Some(tensor) = method.values[result].as_tensor().filter(|tensor| tensor.dynamic) else {
        call.target = Target::Kernel(view.kernel);
        return;
    };
    let number = steps.fallbacks.len();
    if let Target::Kernel(kernel) =
        mem::replace(&mut call.target, Target::View(view.kernel, number))
    {
        // The spare tensors follow the method's own values.
        let (spare, mut arguments) = (method.values.len() + number, original);
        arguments.last_mut().into_iter().for_each(|last| last.value = spare);
        steps.fallbacks.push(Fallback { kernel, arguments, spare, result, layout: tensor.layout });
    }
}

impl Buffers {
    /// Gives up on control flow, and on a tensor that is put together from several writes.
    fn trace(method: &Method, steps: &Steps) -> Option<Self> {
        let mut buffers = Self {
            all: Vec::new(),
            of_value: vec![None; method.values.len()],
            current: BTreeMap::new(),
            written: Extents::default(),
            carried: Extents::default(),
        };
        method.inputs.iter().for_each(|&input| buffers.write(method, input, 0));
        for (time, step) in (1..).zip(&steps.steps) {
            if matches!(step, Step::Move { .. } | Step::JumpUnless { .. }) {
                return None;
            }
            let arguments = steps.arguments_of(step);
            for (value, access) in steps.values_of(method, step) {
                match access {
                    Access::Write | Access::Assign => {}
                    Access::View if Extent::of(&method.values[value]).is_some() => return None,
                    Access::View => buffers.assign(value, buffers.of_value[arguments[0].value]),
                    _ => buffers.read(method, value, time, access == Access::Update)?,
                }
            }
            for (value, _) in
                steps.values_of(method, step).filter(|&(_, access)| access == Access::Write)
            {
                buffers.write(method, value, time);
            }
        }
        for &output in &method.outputs {
            buffers.read(method, output, usize::MAX, false)?;
        }
        Some(buffers)
    }

    /// The latest buffer that has bytes of `extent`.
    fn overlapping(&self, extent: Extent) -> Option<usize> {
        let (_, &buffer) = self.current.range(..extent.end).next_back()?;
        (self.all[buffer].extent.end > extent.start).then_some(buffer)
    }

    fn read(&mut self, method: &Method, value: usize, time: usize, changes: bool) -> Option<()> {
        if let Some(extent) = Extent::of(&method.values[value]) {
            match self.overlapping(extent) {
                Some(buffer) if self.all[buffer].extent.contains(extent) => {
                    let found = &mut self.all[buffer];
                    found.pinned |= found.dynamic.is_some_and(|writer| writer != value);
                    self.assign(value, Some(buffer))
                }
                None if self.written.overlapping(extent).is_none() => self.carried.insert(extent),
                _ => return None,
            }
        }
        if let Some(buffer) = self.of_value[value] {
            self.all[buffer].last = time;
            self.all[buffer].pinned |= changes;
        }
        Some(())
    }

    fn write(&mut self, method: &Method, value: usize, time: usize) {
        let Some(extent) = Extent::of(&method.values[value]) else {
            // A write through a view changes the buffer behind it.
            return self.of_value[value]
                .into_iter()
                .for_each(|buffer| self.all[buffer].pinned = true);
        };
        while let Some(earlier) = self.overlapping(extent) {
            self.current.remove(&self.all[earlier].extent.start);
            self.all[earlier].overwritten = Some(time);
        }
        let root = self.all.len();
        let pinned = extent.start.0 != ACTIVATIONS || self.carried.overlapping(extent).is_some();
        let dynamic = method.values[value].as_tensor().and_then(|it| it.dynamic.then_some(value));
        self.all.push(Buffer {
            extent,
            first: time,
            last: time,
            overwritten: None,
            pinned,
            dynamic,
            root,
        });
        self.current.insert(extent.start, root);
        self.written.insert(extent);
        self.assign(value, Some(root));
    }

    /// A value has one place, so the buffers of one that is a part of several must stay there.
    fn assign(&mut self, value: usize, buffer: Option<usize>) {
        if let Some(earlier) = mem::replace(&mut self.of_value[value], buffer)
            && Some(earlier) != buffer
        {
            [earlier].into_iter().chain(buffer).for_each(|buffer| self.all[buffer].pinned = true);
        }
    }

    /// Has `copy` share the bytes of `source` if both are whole buffers that never change, and
    /// gives the buffer that holds them.
    fn join(&mut self, method: &Method, source: usize, copy: usize) -> Option<usize> {
        let (from, to) = (self.of_value[source]?, self.of_value[copy]?);
        let (original, duplicate) = (&self.all[from], &self.all[to]);
        let is_whole =
            Extent::of(&method.values[source]).is_none_or(|part| part == original.extent);
        if original.pinned
            || duplicate.pinned
            || !is_whole
            || original.dynamic.is_some() && duplicate.dynamic.is_none()
            || original.extent.len() != duplicate.extent.len()
        {
            return None;
        }
        let (root, last) = (original.root, duplicate.last);
        self.all[to].root = root;
        self.all[root].last = self.all[root].last.max(last);
        Some(root)
    }

    /// Gives each of `roots` a place: its slot if that lasts, or else a new one, which is reused
    /// once it is no longer read. Those for which there is no room are taken out.
    fn place(&self, method: &Method, roots: &mut BTreeSet<usize>) -> Moved {
        let room = SPARE_BYTES + method.arena_sizes.get(ACTIVATIONS).unwrap_or(&0) / SPARE_SHARE;
        let mut moved = Moved::default();
        let (mut free, mut taken) = (BTreeSet::new(), BinaryHeap::new());
        let mut starts = BTreeMap::new();
        for &root in &*roots {
            let Buffer { extent, first, last, overwritten, .. } = self.all[root];
            if overwritten.is_none_or(|time| time > last) {
                starts.insert(root, extent.start);
                continue;
            }
            while let Some(&Reverse((until, place))) = taken.peek()
                && until < first
            {
                taken.pop();
                free.insert(place);
            }
            let needed = extent.len().next_multiple_of(Arena::ALIGN);
            let place @ (len, start) =
                free.range((needed, 0)..).next().copied().unwrap_or((needed, moved.len));
            if start.saturating_add(len) > room {
                continue;
            }
            free.remove(&place);
            moved.len = moved.len.max(start.saturating_add(len));
            taken.push(Reverse((last, place)));
            starts.insert(root, (UNPLANNED, start));
        }
        roots.retain(|root| starts.contains_key(root));
        for (value, buffer) in self.of_value.iter().enumerate() {
            let slot = method.values[value].as_tensor().and_then(|tensor| tensor.slot);
            if let (Some(Slot { offset, .. }), Some(buffer)) =
                (slot, buffer.map(|buffer| &self.all[buffer]))
                && let Some(&(arena, start)) = starts.get(&buffer.root)
            {
                let offset = start.saturating_add(offset.saturating_sub(buffer.extent.start.1));
                moved.slots.insert(value, Slot { arena, offset });
            }
        }
        moved
    }
}
