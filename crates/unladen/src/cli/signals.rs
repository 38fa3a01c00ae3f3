//! Ends the process tidily when it is told to, or when a file is cut under its mapping.
//!
//! A handler may do next to nothing, so each only wakes a thread, which lets renames finish and
//! removes unfinished outputs.

#![allow(unsafe_code, reason = "no safe interface gives a signal's address or its disposition")]

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, OnceLock};
use std::{mem, ptr};

use signal_hook::consts::signal::*;
use signal_hook::iterator::Signals;
use signal_hook::low_level;
use unladen::data::internal::abandon_outputs;

use crate::cli::text::one_line;

/// The signals that end a process unless it catches them, other than for a fault of its own.
const ENDINGS: [c_int; 9] =
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGALRM, SIGUSR1, SIGUSR2, SIGXCPU, SIGXFSZ];
/// How a thread that touched a missing page wakes the watcher. Nothing else here uses it.
const WAKE: c_int = SIGURG;
const NO_FAULT: usize = usize::MAX;

static FAULT_ADDRESS: AtomicUsize = AtomicUsize::new(NO_FAULT);
static IS_ENDING: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);
static GENTLE_STOP: OnceLock<Box<dyn Fn() + Send + Sync>> = OnceLock::new();
static IS_STOPPING_GENTLY: AtomicBool = AtomicBool::new(false);

pub(crate) fn watch() -> io::Result<()> {
    let endings = Vec::from_iter(ENDINGS.into_iter().filter(|&signal| !is_ignored(signal)));
    let mut signals = Signals::new(endings.iter().chain(&[WAKE]))?;
    for signal in endings {
        signal_hook::flag::register(signal, Arc::clone(&IS_ENDING))?;
    }
    // A thread that has stopped for good may hold the lock on standard error.
    let mut errors = File::from(io::stderr().as_fd().try_clone_to_owned()?);
    std::thread::Builder::new().name("signals".into()).spawn(move || {
        for signal in signals.forever() {
            respond(signal, &mut errors);
        }
    })?;
    catch_missing_pages()
}

/// Makes the first SIGTERM or SIGINT call `stop`, and leave the process to end by itself.
pub(crate) fn stop_gently(stop: impl Fn() + Send + Sync + 'static) {
    let _ = GENTLE_STOP.set(Box::new(stop));
}

/// Does not return if a signal has come, so that the exit status tells of it.
pub(crate) fn give_way() {
    while IS_ENDING.load(Ordering::SeqCst) && !IS_STOPPING_GENTLY.load(Ordering::SeqCst) {
        std::thread::park();
    }
}

fn respond(signal: c_int, errors: &mut File) {
    let address = FAULT_ADDRESS.load(Ordering::SeqCst);
    if address != NO_FAULT {
        abandon_outputs();
        let file = mapped_at(address).map_or("an input file".into(), |path| one_line(&path));
        let _ = writeln!(errors, "error: {file} was cut short or lost while it was being read");
        low_level::exit(1);
    }
    if let Some(stop) = GENTLE_STOP.get().filter(|_| [SIGTERM, SIGINT].contains(&signal))
        && !IS_STOPPING_GENTLY.swap(true, Ordering::SeqCst)
    {
        return stop();
    }
    if signal != WAKE {
        abandon_outputs();
        let _ = low_level::emulate_default_handler(signal);
        low_level::exit(128 + signal);
    }
}

/// The file that is mapped at `address`, where the system lists its mappings.
fn mapped_at(address: usize) -> Option<String> {
    let mappings = std::fs::read("/proc/self/maps").ok()?;
    String::from_utf8_lossy(&mappings).lines().find_map(|line| {
        let (start, end) = line.split_once(' ')?.0.split_once('-')?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        let path = &line[line.find('/')?..];
        range.contains(&address).then(|| path.to_owned())
    })
}

/// `nohup` and a shell's background jobs start a process like that, and mean it.
fn is_ignored(signal: c_int) -> bool {
    // SAFETY: all zeros are a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// signal-hook would call the standard library's handler first, which lets a second fault kill.
fn catch_missing_pages() -> io::Result<()> {
    // SAFETY: all zeros are a valid `sigaction`, and the handler has the type that SA_SIGINFO asks.
    let status = unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = on_missing_page as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO;
        libc::sigaction(SIGBUS, &action, ptr::null_mut())
    };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Never returns, since the instruction would only fault again.
extern "C" fn on_missing_page(_: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the system passes a valid `info`. A handler may use atomics, `raise` and `pause`.
    unsafe {
        FAULT_ADDRESS.store((*info).si_addr().addr(), Ordering::SeqCst);
        libc::raise(WAKE);
        loop {
            libc::pause();
        }
    }
}
