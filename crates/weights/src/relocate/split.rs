//! Splitting weights out of a program, and merging them back in.

use std::path::Path;

use unladen_backend_api::Result;
use unladen_data_map::internal::Routes;
use unladen_data_map::write::Route;

use super::inventory::Inventory;
use super::replacing::Readers;
use super::rewrite::Home;
use crate::output::{Output, require_matches, write_error};
use crate::{Options, Package, Report};

impl Package {
    /// Writes the program to `program`, and each weight to the first of `routes` that takes it.
    ///
    /// Weights are taken from wherever they are, and keep their keys where they have some. Single
    /// numbers and the initial values of state are not moved out of the program, and a weight that
    /// no route takes goes into it.
    pub fn split(
        &self,
        program: impl AsRef<Path>,
        routes: impl IntoIterator<Item = Route>,
        options: &Options,
    ) -> Result<Report> {
        let program = program.as_ref();
        let routes = Routes::new(routes).map_err(write_error)?;
        let inventory = Inventory::new(self, options)?;
        let movable = inventory.weights.iter().filter(|weight| !weight.stays);
        require_matches(&routes, movable.map(|weight| &weight.item))?;

        let (mut contents, mut homes) = (vec![Vec::new(); routes.files().len()], Vec::new());
        for weight in &inventory.weights {
            homes.push(match routes.file_for(weight.item.labels()).filter(|_| !weight.stays) {
                Some(file) => {
                    contents[file].push(weight.item.clone());
                    Home::External(weight.item.key.clone())
                }
                None if contents.is_empty() => Home::Embedded,
                None => Home::in_program(weight),
            });
        }

        let mut output = Output::new(self.paths(), self.len(), options);
        output.report.notes = inventory.notes();
        let origin = inventory.origin(inventory.description(&homes).as_ref());
        for (path, items) in routes.files().iter().zip(&contents) {
            let old = Readers::new(&[(&inventory, program)]).superseded(path, items);
            output.ptd(path, old.as_slice(), items, inventory.metadata(), origin.clone())?;
        }
        inventory.write_program(&homes, program, &mut output)?;
        output.commit()
    }

    /// Writes a program that needs no data file. The weights of delegates get their hashes as keys.
    pub fn merge(&self, program: impl AsRef<Path>, options: &Options) -> Result<Report> {
        let program = program.as_ref();
        self.split(program, [], options)
    }
}
