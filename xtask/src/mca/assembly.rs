//! Finds loops in the compiler's assembly for aarch64.

use std::collections::HashMap;

/// The instructions from a label to a branch back to it.
pub(super) struct Loop<'a> {
    pub(super) function: &'a str,
    pub(super) instructions: Vec<&'a str>,
}

impl Loop<'_> {
    /// How many instructions have this mnemonic.
    pub(super) fn count(&self, mnemonic: &str) -> usize {
        let mnemonics = self.instructions.iter().filter_map(|line| line.split_whitespace().next());
        mnemonics.filter(|&found| found == mnemonic).count()
    }

    /// What `llvm-mca` is given. A store that also advances its pointer becomes two instructions, or
    /// the model would make the pointer wait for the stored value, and each pass for the one before.
    pub(super) fn source(&self) -> String {
        let mut source = String::new();
        for line in &self.instructions {
            if line.starts_with("st")
                && let Some((store, step)) = line.split_once("], ")
                && let Some((_, pointer)) = store.rsplit_once('[')
            {
                source += &format!("{store}]\nadd\t{pointer}, {pointer}, {step}\n");
            } else {
                source += &format!("{line}\n");
            }
        }
        source
    }
}

/// Longer loops are outer ones.
const MOST_INSTRUCTIONS: usize = 400;

pub(super) fn loops(assembly: &str) -> Vec<Loop<'_>> {
    let mut loops = Vec::new();
    let mut function = "";
    let mut instructions = Vec::new();
    let mut labels = HashMap::new();
    for line in assembly.lines().map(str::trim) {
        if let Some(label) = line.strip_suffix(':') {
            if label.starts_with(".L") {
                labels.insert(label, instructions.len());
            } else {
                function = label;
                labels.clear();
            }
        } else if line.starts_with(|first: char| first.is_ascii_lowercase()) {
            instructions.push(line);
            let target = line.split_whitespace().last().and_then(|word| labels.get(word));
            if let Some(&start) = target
                && instructions.len() - start <= MOST_INSTRUCTIONS
            {
                loops.push(Loop { function, instructions: instructions[start..].to_vec() });
            }
        }
    }
    loops
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_loop_runs_from_a_label_to_a_branch_back_to_it() {
        let assembly = "first:\n\tret\nsecond:\n\tcbz\tx0, .LBB1_2\n.LBB1_1:\n\t//APP\n\
                        \tsdot\tv0.4s, v1.16b, v2.16b\n\t.p2align\t4\n\tb.ne\t.LBB1_1\n.LBB1_2:\n\tret\n";
        let [found] = &super::loops(assembly)[..] else { panic!("not one loop") };
        assert_eq!(found.function, "second");
        assert_eq!(found.instructions, ["sdot\tv0.4s, v1.16b, v2.16b", "b.ne\t.LBB1_1"]);
        assert_eq!(found.count("sdot"), 1);
    }

    #[test]
    fn only_stores_that_advance_their_pointer_are_split() {
        let instructions = vec!["ldr q0, [x1], #16", "str q0, [x2, #16]", "stp q0, q1, [x2], #32"];
        let source = super::Loop { function: "", instructions }.source();
        let expected = "ldr q0, [x1], #16\nstr q0, [x2, #16]\nstp q0, q1, [x2]\nadd\tx2, x2, #32\n";
        assert_eq!(source, expected);
    }
}
