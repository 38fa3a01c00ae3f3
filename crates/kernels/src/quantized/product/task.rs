//! Computes one rectangle of the output.

use std::ops::Range;

use super::band::{Band, Run};
use super::finish::{Block, Finish};
use super::plan::{Buffers, Form, Plan};
use super::tile::Sweep;
use super::{Operands, Scales, Storage, panel, winograd};
use crate::quantized::Affine;
use crate::quantized::packed::{Multiplier, engage};

/// The most panels that one sweep uses.
const MOST_PANELS: usize = 32;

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
        engage!(engine, |by| band.stage(by.simd(), buffers.band));
        if plan.form == Form::Winograd {
            return engage!(engine, |by| winograd::multiply(by, band, columns, buffers, block));
        }
        let (pixels, runs) = (band.list_pixels(buffers.pixels), band.list_runs(buffers.runs));
        let panel_len = plan.panel_len(runs.len());
        let at_once = (buffers.panels.len() / panel_len).min(MOST_PANELS);
        let mut all = panel::firsts(columns.clone(), plan.width).peekable();
        while all.peek().is_some() {
            let (mut firsts, mut count) = ([0; MOST_PANELS], 0);
            for first in all.by_ref().take(at_once) {
                self.pack(runs, first, &mut buffers.panels[count * panel_len..][..panel_len]);
                firsts[count] = first;
                count += 1;
            }
            let next = all.peek().map_or(0..0, |&next| next..next + count * plan.width);
            let sweep = Sweep {
                job: self,
                staged: buffers.band,
                pixels,
                runs,
                panels: buffers.panels,
                firsts: &firsts[..count],
                columns: columns.len().min(plan.width),
                upcoming: self.stored(next),
            };
            engage!(engine, |by| sweep.run(by, block));
        }
    }

    /// The stored weights of some columns and their scales, where each lie together.
    fn stored(&self, columns: Range<usize>) -> [&[u8]; 2] {
        let product = self.plan.product;
        let scales = match self.operands.scales {
            _ if product.storage == Storage::Columns => return [&[]; 2],
            Scales::Groups(scales) => bytemuck::cast_slice(scales),
            _ => &[][..],
        };
        [self.operands.filter, scales].map(|all| {
            let row_len = all.len() / product.channels();
            &all[columns.start * row_len..all.len().min(columns.end * row_len)]
        })
    }

    pub(super) fn pack(&self, runs: &[Run], first: usize, to: &mut [u8]) {
        engage!(self.plan.product.engine, |by| panel::pack(by, self, runs, first, to));
    }
}
