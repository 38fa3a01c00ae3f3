//! The variables that huggingface_hub reads, with the meanings that it gives them.

use std::num::NonZero;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

use super::Hub;

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

impl Hub {
    /// Honours `HF_HOME`, `HF_HUB_CACHE`, `HF_TOKEN`, `HF_TOKEN_PATH`,
    /// `HF_HUB_DISABLE_IMPLICIT_TOKEN`, `HF_HUB_OFFLINE`, `HF_ENDPOINT` and
    /// `HF_HUB_DOWNLOAD_TIMEOUT`, and the token that `hf auth login` saves.
    pub fn from_env() -> Self {
        let user = env::home_dir().unwrap_or_default();
        Environment { user, lookup: &|name| env::var_os(name) }.hub()
    }
}

struct Environment<'a> {
    /// The user's home folder.
    user: PathBuf,
    lookup: &'a dyn Fn(&str) -> Option<std::ffi::OsString>,
}

impl Environment<'_> {
    fn hub(&self) -> Hub {
        let caches = self.path("XDG_CACHE_HOME").unwrap_or_else(|| self.user.join(".cache"));
        let home = self.path("HF_HOME").unwrap_or_else(|| caches.join("huggingface"));
        let cache = self.path("HF_HUB_CACHE").or_else(|| self.path("HUGGINGFACE_HUB_CACHE"));
        let token_file = self.path("HF_TOKEN_PATH").unwrap_or_else(|| home.join("token"));
        let offline = self.text("HF_HUB_OFFLINE").or_else(|| self.text("TRANSFORMERS_OFFLINE"));
        Hub {
            endpoint: self.text("HF_ENDPOINT").unwrap_or_else(|| DEFAULT_ENDPOINT.into()),
            cache: cache.unwrap_or_else(|| home.join("hub")),
            token: self.token(token_file),
            offline: is_on(offline),
            timeout: self.timeout().unwrap_or(DEFAULT_TIMEOUT),
            retry_pause: Duration::from_secs(1),
        }
    }

    fn token(&self, file: PathBuf) -> Option<String> {
        if is_on(self.text("HF_HUB_DISABLE_IMPLICIT_TOKEN")) {
            return None;
        }
        let given = self.text("HF_TOKEN").or_else(|| self.text("HUGGING_FACE_HUB_TOKEN"));
        let token = given.or_else(|| fs::read_to_string(file).ok())?;
        Some(token.trim().replace(['\r', '\n'], "")).filter(|token| !token.is_empty())
    }

    fn timeout(&self) -> Option<Duration> {
        let seconds: NonZero<u32> = self.text("HF_HUB_DOWNLOAD_TIMEOUT")?.parse().ok()?;
        Some(Duration::from_secs(seconds.get().into()))
    }

    fn text(&self, name: &str) -> Option<String> {
        (self.lookup)(name)?.into_string().ok().filter(|value| !value.trim().is_empty())
    }

    /// With `~` and `$VARIABLE` expanded, which no shell has done in a service's settings.
    fn path(&self, name: &str) -> Option<PathBuf> {
        let value = (self.lookup)(name).filter(|value| !value.is_empty())?;
        let Some(text) = value.to_str() else { return Some(value.into()) };
        let user = || self.user.to_str();
        let expanded = shellexpand::full_with_context_no_errors(text, user, |name| self.text(name));
        Some(expanded.as_ref().into())
    }
}

fn is_on(value: Option<String>) -> bool {
    value.is_some_and(|value| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hub(variables: &[(&str, &str)]) -> Hub {
        let lookup = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.into());
        Environment { user: "/nowhere/ada".into(), lookup: &lookup }.hub()
    }

    #[test]
    fn paths_are_expanded() {
        assert_eq!(hub(&[]).cache, PathBuf::from("/nowhere/ada/.cache/huggingface/hub"));
        assert_eq!(hub(&[("HF_HOME", "~/hf")]).cache, PathBuf::from("/nowhere/ada/hf/hub"));
        let variables = [("HF_HUB_CACHE", "$DISK/$UNSET"), ("DISK", "/nowhere")];
        assert_eq!(hub(&variables).cache, PathBuf::from("/nowhere/$UNSET"));
    }

    #[test]
    fn the_token_comes_from_a_variable_or_a_file_unless_that_is_turned_off() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "saved\r\n").unwrap();
        let saved = ("HF_TOKEN_PATH", file.path().to_str().unwrap());
        let given = ("HF_TOKEN", "given");
        assert_eq!(hub(&[saved]).token.as_deref(), Some("saved"));
        assert_eq!(hub(&[saved, given]).token.as_deref(), Some("given"));
        assert_eq!(hub(&[saved, given, ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "True")]).token, None);
    }
}
