//! Compiles the Rust that the documentation shows.

macro_rules! pages {
    ($($name:ident: $path:literal,)+) => {$(
        #[doc = include_str!(concat!("../../", $path))]
        mod $name {}
    )+};
}

pages! {
    readme: "README.md",
    backends: "docs/backends.md",
    export: "docs/export.md",
    generating: "docs/generating.md",
    library: "docs/library.md",
    limits: "docs/limits.md",
    llm: "docs/llm.md",
    patches: "docs/weights/patches.md",
    security: "docs/security.md",
    serving: "docs/serving.md",
    tasks: "docs/tasks.md",
    tutorial: "docs/tutorial.md",
    updates: "docs/weights/updates.md",
}
