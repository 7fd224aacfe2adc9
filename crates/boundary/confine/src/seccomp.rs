//! The system calls that each process may make. None of brig's own can run a program, or signal or trace another.

use std::collections::BTreeMap;
use std::io;

use libc::*;
use seccompiler::SeccompCmpOp::{Eq, MaskedEq, Ne};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule,
};

/// The calls that each of brig's processes needs: for memory, threads, time, and the descriptors that it has.
#[rustfmt::skip]
const BASIC: &[c_long] = &[
    SYS_brk, SYS_madvise, SYS_mmap, SYS_mprotect, SYS_mremap, SYS_munmap, SYS_membarrier, SYS_exit,
    SYS_exit_group, SYS_futex, SYS_rseq, SYS_set_robust_list, SYS_sched_getaffinity,
    SYS_sched_yield, SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_sigaltstack,
    SYS_restart_syscall, SYS_clock_getres, SYS_clock_gettime, SYS_clock_nanosleep, SYS_gettimeofday,
    SYS_nanosleep, SYS_getpid, SYS_gettid, SYS_getuid, SYS_geteuid, SYS_getgid, SYS_getegid,
    SYS_getrandom, SYS_sysinfo, SYS_uname, SYS_read, SYS_readv, SYS_pread64, SYS_preadv,
    SYS_preadv2, SYS_write, SYS_writev, SYS_pwrite64, SYS_pwritev, SYS_pwritev2, SYS_lseek,
    SYS_close, SYS_dup, SYS_dup3, SYS_fstat, SYS_newfstatat, SYS_statx,
    SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_pwait, SYS_epoll_pwait2, SYS_eventfd2, SYS_pipe2,
    SYS_ppoll, SYS_pselect6, SYS_recvfrom, SYS_recvmsg, SYS_sendmsg, SYS_sendto, SYS_shutdown,
    SYS_getpeername, SYS_getsockname, SYS_getsockopt, SYS_setsockopt,
];
#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
const BY_OLDER_NAMES: &[c_long] = &[
    SYS_dup2, SYS_epoll_wait, SYS_lstat, SYS_poll, SYS_select, SYS_stat, SYS_time,
];
#[cfg(target_arch = "aarch64")]
const BY_OLDER_NAMES: &[c_long] = &[];
#[rustfmt::skip]
const FILES: &[c_long] = &[
    SYS_openat, SYS_faccessat, SYS_faccessat2, SYS_fstatfs, SYS_statfs, SYS_getcwd, SYS_getdents64,
    SYS_readlinkat, SYS_renameat, SYS_renameat2, SYS_unlinkat, SYS_fdatasync, SYS_fsync,
    SYS_ftruncate,
];
#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
const FILES_BY_OLDER_NAMES: &[c_long] = &[
    SYS_access, SYS_open, SYS_readlink, SYS_rename, SYS_unlink,
];
#[cfg(target_arch = "aarch64")]
const FILES_BY_OLDER_NAMES: &[c_long] = &[];
#[rustfmt::skip]
const SHARES: &[c_long] = &[
    SYS_accept4, SYS_copy_file_range, SYS_fallocate, SYS_fchmod, SYS_fchmodat, SYS_flock,
    SYS_inotify_add_watch, SYS_inotify_init1, SYS_inotify_rm_watch, SYS_linkat, SYS_mkdirat,
    SYS_mknodat, SYS_openat2, SYS_symlinkat, SYS_syncfs, SYS_utimensat,
    SYS_getxattr, SYS_listxattr, SYS_removexattr, SYS_setxattr,
];
#[cfg(target_arch = "x86_64")]
const SHARES_BY_OLDER_NAMES: &[c_long] = &[SYS_rmdir];
#[cfg(target_arch = "aarch64")]
const SHARES_BY_OLDER_NAMES: &[c_long] = &[];
/// The calls for the network. The timers are for the modules that the system's resolver loads.
#[rustfmt::skip]
const NETWORK: &[c_long] = &[
    SYS_accept4, SYS_bind, SYS_connect, SYS_listen, SYS_recvmmsg, SYS_sendmmsg, SYS_socket,
    SYS_socketpair, SYS_timerfd_create, SYS_timerfd_settime,
];

/// A call with tests of its arguments, each as an index, a comparison and a value. It matches if all the tests hold.
type Case = (c_long, Vec<(u8, SeccompCmpOp, u64)>);

pub fn file_server() -> io::Result<BpfProgram> {
    only(&[FILES, FILES_BY_OLDER_NAMES, SHARES, SHARES_BY_OLDER_NAMES])
}

pub fn gateway() -> io::Result<BpfProgram> {
    only(&[FILES, FILES_BY_OLDER_NAMES, NETWORK])
}

pub fn proxy() -> io::Result<BpfProgram> {
    only(&[])
}

/// The filter for `sqfstar`, and for QEMU in addition to that of its own `-sandbox`. It lists what is refused. With
/// `is_script`, `tgkill` stays open: a script may start the program as a child, whose pid is not known here, and which
/// must signal its own threads.
pub fn other_program(is_script: bool) -> io::Result<BpfProgram> {
    #[rustfmt::skip]
    let calls = [
        SYS_socket, SYS_connect, SYS_ptrace, SYS_process_vm_readv, SYS_process_vm_writev,
        SYS_pidfd_getfd, SYS_io_uring_setup, SYS_keyctl, SYS_kill, SYS_tkill,
        SYS_pidfd_send_signal, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo,
    ];
    let others = (SYS_tgkill, vec![(0, Ne, std::process::id().into())]);
    let mut cases = Vec::from_iter((!is_script).then_some(others));
    cases.extend(SET_OWNER.map(|command| (SYS_fcntl, vec![(1, Eq, command)])));
    cases.extend(SET_SOCKET_OWNER.map(|command| (SYS_ioctl, vec![(1, Eq, command)])));
    Ok([&WITHOUT_X32[..], &compile(&calls, cases, SeccompAction::Allow, REFUSED)?].concat())
}

/// Ends a process that makes a call of the x32 ABI. Those have x86-64's architecture and other numbers, so they would pass
/// a list of refused calls. No other architecture has numbers this high.
const WITHOUT_X32: [seccompiler::sock_filter; 3] = [
    instruction(BPF_LD | BPF_W | BPF_ABS, 0, std::mem::offset_of!(seccomp_data, nr) as u32),
    instruction(BPF_JMP | BPF_JSET | BPF_K, 1, 0x4000_0000),
    instruction(BPF_RET | BPF_K, 0, SECCOMP_RET_KILL_PROCESS),
];

/// A jump passes over `skipped` instructions when its test fails.
const fn instruction(code: u32, skipped: u8, operand: u32) -> seccompiler::sock_filter {
    seccompiler::sock_filter { code: code as u16, jt: 0, jf: skipped, k: operand }
}

/// A refused call fails as on a kernel without it, so that a library falls back to an older one.
const REFUSED: SeccompAction = SeccompAction::Errno(ENOSYS as u32);

/// `F_SETOWN` and `F_SETOWN_EX`. A file's owner can be any process, and is sent its signals.
const SET_OWNER: [u64; 2] = [8, 15];
/// `FIOSETOWN` and `SIOCSPGRP`.
const SET_SOCKET_OWNER: [u64; 2] = [0x8901, 0x8902];

fn only(lists: &[&[c_long]]) -> io::Result<BpfProgram> {
    let cases = vec![
        (SYS_clone, vec![(0, MaskedEq(CLONE_THREAD as u64), CLONE_THREAD as u64)]),
        (SYS_tgkill, vec![(0, Eq, std::process::id().into())]),
        (SYS_prctl, vec![(0, Eq, PR_SET_NAME as u64)]),
        (SYS_fcntl, SET_OWNER.map(|command| (1, Ne, command)).into()),
        (SYS_ioctl, vec![(1, Eq, FIONBIO)]),
        (SYS_ioctl, vec![(1, Eq, FIONREAD)]),
        (SYS_prlimit64, vec![(0, Eq, 0)]),
    ];
    compile(
        &[BASIC, BY_OLDER_NAMES, &lists.concat()].concat(),
        cases,
        REFUSED,
        SeccompAction::Allow,
    )
}

fn compile(
    calls: &[c_long],
    cases: Vec<Case>,
    otherwise: SeccompAction,
    listed: SeccompAction,
) -> io::Result<BpfProgram> {
    let build = || -> Result<BpfProgram, BackendError> {
        let mut rules: BTreeMap<_, _> = calls.iter().map(|call| (*call, Vec::new())).collect();
        for (call, tests) in cases {
            let conditions = tests.into_iter().map(|(argument, test, value)| {
                SeccompCondition::new(argument, SeccompCmpArgLen::Dword, test, value)
            });
            rules
                .entry(call)
                .or_default()
                .push(SeccompRule::new(conditions.collect::<Result<_, _>>()?)?);
        }
        SeccompFilter::new(rules, otherwise, listed, std::env::consts::ARCH.try_into()?)?.try_into()
    };
    build().map_err(io::Error::other)
}
