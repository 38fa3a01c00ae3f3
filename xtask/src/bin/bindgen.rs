//! Runs wasm-bindgen for `cargo xtask web`. As a library, it has the version of the lock file.

use std::env::args_os;

use anyhow::{Result, bail};
use wasm_bindgen_cli_support::Bindgen;

fn main() -> Result<()> {
    let [_, module, folder] = &Vec::from_iter(args_os())[..] else {
        bail!("usage: bindgen MODULE FOLDER");
    };
    Bindgen::new()
        .input_path(module)
        .out_name("unladen")
        .web(true)?
        .typescript(true)
        .remove_name_section(true)
        .remove_producers_section(true)
        .generate(folder)
}
