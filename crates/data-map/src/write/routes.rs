//! Which file each weight goes to.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use globset::{Glob, GlobMatcher};

use super::WriteError;

/// A file for the weights whose names match a glob, or for all of them. Written `[GLOB=]FILE`.
///
/// `*` matches any characters, dots included; `?`, `[0-3]` and `{a,b}` work as in a shell. No name
/// holds a `/`, so `./lr=0.1.ptd` is a file without a glob.
#[derive(Clone, Debug)]
pub struct Route {
    glob: Option<GlobMatcher>,
    file: PathBuf,
}

impl Route {
    /// Takes every weight that no earlier route took.
    pub fn rest(file: impl Into<PathBuf>) -> Self {
        Self { glob: None, file: file.into() }
    }

    /// Takes the weights whose names match `glob`.
    pub fn matching(glob: &str, file: impl Into<PathBuf>) -> Result<Self, WriteError> {
        let file = file.into();
        match Glob::new(glob) {
            Ok(glob) => Ok(Self { glob: Some(glob.compile_matcher()), file }),
            Err(error) => Err(refuse(format!("{glob}={}", file.display()), error.kind())),
        }
    }

    /// Where the weights go.
    pub fn file(&self) -> &Path {
        &self.file
    }

    fn takes(&self, name: &str) -> bool {
        self.glob.as_ref().is_none_or(|glob| glob.is_match(name))
    }
}

impl FromStr for Route {
    type Err = WriteError;

    fn from_str(text: &str) -> Result<Self, WriteError> {
        match text.split_once('=').filter(|(glob, _)| !glob.contains(std::path::is_separator)) {
            Some(("", _)) => Err(refuse(text, "the glob before `=` is empty")),
            Some((_, "")) => Err(refuse(text, "the file after `=` is missing")),
            Some((glob, file)) => Self::matching(glob, file),
            None if text.is_empty() => Err(refuse(text, "the file is missing")),
            None => Ok(Self::rest(text)),
        }
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(glob) = &self.glob {
            write!(f, "{}=", glob.glob())?;
        }
        self.file.display().fmt(f)
    }
}

/// Routes in order: the first that matches a weight takes it. A weight that none takes stays in
/// the program.
#[derive(Clone, Debug, Default)]
pub struct Routes {
    /// Each with its place in `files`.
    routes: Vec<(Route, usize)>,
    files: Vec<PathBuf>,
}

impl Routes {
    /// Fails if a route follows one that takes everything, or if its file is named like a
    /// safetensors file. Several routes may name one file.
    pub fn new(routes: impl IntoIterator<Item = Route>) -> Result<Self, WriteError> {
        let mut all = Self::default();
        for route in routes {
            if route.file.extension().is_some_and(|end| end.eq_ignore_ascii_case("safetensors")) {
                let reason = "this job writes .ptd files; write one, and convert it";
                return Err(refuse(route, reason));
            }
            if let Some(rest) = all.catch_all() {
                let rest = all.files[rest].display();
                let reason = format!("{rest} takes every weight before it; name {rest} last");
                return Err(refuse(route, reason));
            }
            let file = all.files.iter().position(|file| *file == route.file).unwrap_or_else(|| {
                all.files.push(route.file.clone());
                all.files.len() - 1
            });
            all.routes.push((route, file));
        }
        Ok(all)
    }

    /// The distinct files, in the order in which they were first named.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// The place in [`files`](Self::files) of the file that takes whatever no glob matches.
    pub fn catch_all(&self) -> Option<usize> {
        self.routes.last().filter(|(route, _)| route.glob.is_none()).map(|&(_, file)| file)
    }

    /// The place in [`files`](Self::files) for a weight with these names. A tied weight has
    /// several, and a computed one may have none.
    pub fn file_for(&self, names: &[impl AsRef<str>]) -> Option<usize> {
        let takes = |route: &Route| names.iter().any(|name| route.takes(name.as_ref()));
        let found = self.routes.iter().find(|(route, _)| takes(route));
        found.map(|&(_, file)| file).or(self.catch_all())
    }

    /// Fails if a glob's file would be empty because earlier routes take all that it matches. Each
    /// of `weights` is the names of one weight.
    pub fn require_unshadowed<N: AsRef<str>>(
        &self,
        weights: &[impl AsRef<[N]>],
    ) -> Result<(), WriteError> {
        let weights = || weights.iter().map(|names| -> &[N] { names.as_ref() });
        for (route, file) in self.routes.iter().filter(|(route, _)| route.glob.is_some()) {
            let matched = weights().find(|names| names.iter().any(|it| route.takes(it.as_ref())));
            if let Some(taker) = matched.and_then(|names| self.file_for(names))
                && !weights().any(|names| self.file_for(names) == Some(*file))
            {
                let taker = self.files[taker].display();
                let reason = format!(
                    "earlier globs, such as that of {taker}, take all that it matches; name it first"
                );
                return Err(refuse(route, reason));
            }
        }
        Ok(())
    }

    /// The routes whose globs match none of `names`, which is likely a typing error.
    pub fn unmatched(&self, names: &[impl AsRef<str>]) -> Vec<&Route> {
        let globs = self.routes.iter().map(|(route, _)| route).filter(|route| route.glob.is_some());
        globs.filter(|route| !names.iter().any(|name| route.takes(name.as_ref()))).collect()
    }
}

fn refuse(route: impl ToString, reason: impl ToString) -> WriteError {
    WriteError::Route { route: route.to_string(), reason: reason.to_string() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn routes(texts: &[&str]) -> Result<Routes, WriteError> {
        Routes::new(texts.iter().map(|text| text.parse()).collect::<Result<Vec<_>, _>>()?)
    }

    #[test]
    fn the_first_matching_route_wins() {
        let texts = ["*lora*=a.ptd", "head.*=b.ptd", "{x,y}.?=a.ptd", "./lr=0.1.ptd"];
        let routes = routes(&texts).unwrap();
        assert_eq!(routes.files(), ["a.ptd", "b.ptd", "./lr=0.1.ptd"].map(PathBuf::from));
        assert_eq!(routes.file_for(&["head.lora_a.weight"]), Some(0));
        assert_eq!(routes.file_for(&["embed.weight", "head.weight"]), Some(1));
        assert_eq!(routes.file_for(&["y.0"]), Some(0));
        assert_eq!(routes.file_for(&["body.head.weight"]), Some(2));
        assert_eq!(routes.file_for(&[] as &[&str]), Some(2));
        let unmatched = routes.unmatched(&["head.lora"]);
        assert_eq!(Vec::from_iter(unmatched.iter().map(ToString::to_string)), [texts[2]]);
    }

    #[test]
    fn without_a_catch_all_the_rest_has_no_file() {
        assert_eq!(routes(&["head.*=b.ptd"]).unwrap().file_for(&["body.weight"]), None);
    }

    #[test]
    fn senseless_routes_are_refused() {
        for texts in [&["a.ptd", "x*=b.ptd"][..], &["=a.ptd"], &["x*="], &["[x=a.ptd"], &[""]] {
            assert!(matches!(routes(texts), Err(WriteError::Route { .. })), "{texts:?}");
        }
    }
}
