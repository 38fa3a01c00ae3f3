//! Computes one rectangle of the output.

use std::ops::Range;

use super::band::{Band, Run};
use super::fetch::Fetch;
use super::finish::{Block, Finish};
use super::panel::Panel;
use super::plan::{Buffers, Form, Plan};
use super::tile::Sweep;
use super::{Operands, Scales, Storage, panel, prepacked, winograd};
use crate::quantized::Affine;
use crate::quantized::packed::{Multiplier, engage};

/// The most panels that one sweep uses.
const MOST_PANELS: usize = 12;

/// What all tasks of a product share.
pub(super) struct Job<'a> {
    pub(super) plan: &'a Plan<'a>,
    pub(super) operands: &'a Operands<'a>,
    pub(super) finish: &'a Finish<'a>,
}

impl Job<'_> {
    pub(super) fn affine(&self, image: usize) -> Affine {
        match (self.operands.affines, self.plan.product.geometry.batch) {
            (&[shared], _) => shared,
            (each, batch) if each.len() == batch => each[image],
            (each, batch) => each[image / (batch / each.len())],
        }
    }

    /// What stands for zero among inputs that are staged as bytes.
    pub(super) fn zero(&self, affine: Affine) -> i32 {
        affine.zero_point + i32::from(self.plan.product.engine.input_offset())
    }

    pub(super) fn run(&self, mut block: Block<'_>, scratch: &mut [u8]) {
        let geometry = &self.plan.product.geometry;
        let ([down, across], [height, width]) = (&self.plan.axes, geometry.output);
        let (inputs, outputs) = (geometry.group_inputs, geometry.group_outputs);
        let rows = block.pixels.start / width..block.pixels.end / width;
        let mut buffers = self.plan.buffers(scratch);
        let mut first = block.columns.start;
        while first < block.columns.end {
            let group = first / outputs;
            let columns = first..block.columns.end.min((group + 1) * outputs);
            let channels = group * inputs..(group + 1) * inputs;
            for row_phase in 0..down.phases().min(height) {
                for column_phase in 0..across.phases().min(width) {
                    let across = across.phase(column_phase, 0..width);
                    let (rows, channels) = (rows.clone(), channels.clone());
                    let band = Band { job: self, rows, row_phase, across, channels };
                    if band.pieces().next().is_none() {
                        break;
                    }
                    self.multiply(&band, columns.clone(), &mut buffers, &mut block);
                }
            }
            first = columns.end;
        }
    }

    fn multiply(
        &self,
        band: &Band<'_>,
        columns: Range<usize>,
        buffers: &mut Buffers<'_>,
        block: &mut Block<'_>,
    ) {
        let (plan, engine) = (self.plan, self.plan.product.engine);
        engage!(engine, |by| {
            // Kept panels are read in order, which needs no help.
            for bytes in self.sources(columns.start, usize::from(self.operands.prepacked.is_none()))
            {
                Fetch::new(bytes, 1).finish(by.simd());
            }
            band.stage(by.simd(), buffers.band);
        });
        if plan.form == Form::Winograd {
            return engage!(engine, |by| winograd::multiply(by, band, columns, buffers, block));
        }
        let (pixels, runs) = (band.list_pixels(buffers.pixels), band.list_runs(buffers.runs));
        let panel_len = plan.panel_len(runs.len());
        let at_once = (buffers.panels.len() / panel_len).min(MOST_PANELS);
        let mut all = panel::firsts(columns.clone(), plan.width).peekable();
        while all.peek().is_some() {
            let (mut panels, mut count) = ([Panel::default(); MOST_PANELS], 0);
            for (room, first) in
                buffers.panels.chunks_exact_mut(panel_len).take(at_once).zip(&mut all)
            {
                panels[count] = self.panel(runs, first, room);
                count += 1;
            }
            let sweep = Sweep {
                job: self,
                staged: buffers.band,
                pixels,
                runs,
                panels: &panels[..count],
                columns: columns.len().min(plan.width),
                upcoming: all.peek().map_or([&[]; 2], |&next| self.sources(next, count)),
            };
            engage!(engine, |by| sweep.run(by, block));
        }
    }

    /// What `count` panels from the channel `first` on come from: weights, and scales of groups.
    pub(super) fn sources(&self, first: usize, count: usize) -> [&[u8]; 2] {
        let (plan, product) = (self.plan, self.plan.product);
        if let Some(all) = self.operands.prepacked {
            let len = plan.panel_len(plan.runs()[0]);
            let rest = &all[prepacked::index(plan, first) * len..];
            return [&rest[..rest.len().min(count * len)], &[]];
        }
        let scales = match self.operands.scales {
            _ if product.storage == Storage::Columns => return [&[]; 2],
            Scales::Groups(scales) => bytemuck::cast_slice(scales),
            _ => &[][..],
        };
        [self.operands.filter, scales].map(|all| {
            let row_len = all.len() / product.channels();
            &all[first * row_len..all.len().min((first + count * plan.width) * row_len)]
        })
    }

    /// The panel that starts at the channel `first`, with what has to be made of it in `room`.
    pub(super) fn panel<'p>(&'p self, runs: &[Run], first: usize, room: &'p mut [u8]) -> Panel<'p> {
        let (plan, Operands { filter, scales, prepacked, .. }) = (self.plan, *self.operands);
        let kept =
            prepacked.map(|all| &all[prepacked::index(plan, first) * room.len()..][..room.len()]);
        match kept {
            Some(kept) => room[..plan.header_len()].copy_from_slice(&kept[..plan.header_len()]),
            None => panel::pack(plan, (filter, scales), runs, first, room),
        }
        engage!(plan.product.engine, |by| panel::complete(by.simd(), self, first, room));
        Panel::new(plan, first, room, kept.unwrap_or(room))
    }
}
