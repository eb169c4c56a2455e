//! Describes the running kernel to the hooks.

use std::{fs, os::unix::fs::MetadataExt};

use anyhow::{Context, Result};
use aya_obj::generated::{BPF_LDX, bpf_insn};
use guard_common::abi::layout::{ABSENT, Layout, PLACEHOLDER};
use guard_error::Failure;

use crate::btf::Btf;

/// Where the number and the first five arguments of a system call are saved.
#[cfg(target_arch = "x86_64")]
const REGISTERS: [&str; 6] = ["orig_ax", "di", "si", "dx", "r10", "r8"];
#[cfg(target_arch = "aarch64")]
const REGISTERS: [&str; 6] = [
    "syscallno",
    "orig_x0",
    "regs.1",
    "regs.2",
    "regs.3",
    "regs.4",
];

pub fn describe(btf: &Btf) -> Result<Layout> {
    // Fields that were renamed or reshaped have several spellings.
    let at = |spellings: &str| {
        spellings
            .split(" | ")
            .find_map(|path| btf.offset(path))
            .ok_or_else(|| {
                Failure::new(
                    "host.unknown-kernel",
                    format_args!("this kernel has no `{spellings}`"),
                    "use a kernel from 5.10 on, and a readguard that is newer than it",
                )
            })
    };
    let register = |index: usize| at(&format!("pt_regs.{}", REGISTERS[index]));
    let namespace =
        fs::metadata("/proc/self/ns/pid").context("cannot see this process in /proc")?;
    Ok(Layout {
        file_inode: at("file.f_inode")?,
        file_mode: at("file.f_mode")?,
        file_flags: at("file.f_flags")?,
        file_position: at("file.f_pos")?,
        file_path: at("file.f_path")?,
        file_dentry: at("file.f_path.dentry")?,
        file_private: at("file.private_data")?,
        path_mount: at("path.mnt")?,
        path_dentry: at("path.dentry")?,
        inode_mode: at("inode.i_mode")?,
        inode_device: at("inode.i_rdev")?,
        inode_superblock: at("inode.i_sb")?,
        superblock_magic: at("super_block.s_magic")?,
        dentry_parent: at("dentry.d_parent")?,
        dentry_name: at("dentry.d_name.name")?,
        dentry_name_len: at("dentry.d_name.len")?,
        dentry_short_name: at("dentry.d_shortname | dentry.d_iname")?,
        dentry_inode: at("dentry.d_inode")?,
        mount_vfsmount: at("mount.mnt")?,
        mount_root: at("mount.mnt.mnt_root")?,
        mount_parent: at("mount.mnt_parent")?,
        mount_point: at("mount.mnt_mountpoint")?,
        proc_inode_inode: at("proc_inode.vfs_inode")?,
        proc_inode_pid: at("proc_inode.pid")?,
        pid_tasks: at("pid.tasks")?,
        pid_level: at("pid.level")?,
        pid_numbers: at("pid.numbers")?,
        upid_size: btf.size_of("upid").context("this kernel has no `upid`")?,
        upid_number: at("upid.nr")?,
        upid_namespace: at("upid.ns")?,
        pid_namespace_inode: at("pid_namespace.ns.inum")?,
        task_pid_links: at("task_struct.pid_links")?,
        task_thread_pid: at("task_struct.thread_pid")?,
        task_tgid: at("task_struct.tgid")?,
        task_leader: at("task_struct.group_leader")?,
        task_parent: at("task_struct.real_parent")?,
        task_mm: at("task_struct.mm")?,
        task_fs: at("task_struct.fs")?,
        task_files: at("task_struct.files")?,
        task_cgroups: at("task_struct.cgroups")?,
        task_atomic_flags: at("task_struct.atomic_flags")?,
        task_credentials: at("task_struct.real_cred")?,
        task_signal: at("task_struct.signal")?,
        credentials_user: at("cred.uid")?,
        signal_terminal: at("signal_struct.tty")?,
        terminal_driver: at("tty_struct.driver")?,
        terminal_index: at("tty_struct.index")?,
        driver_major: at("tty_driver.major")?,
        driver_first_minor: at("tty_driver.minor_start")?,
        fs_cwd: at("fs_struct.pwd")?,
        files_table: at("files_struct.fdt")?,
        fdtable_len: at("fdtable.max_fds")?,
        fdtable_files: at("fdtable.fd")?,
        pipe_capacity: at("pipe_inode_info.max_usage")?,
        mm_executable: at("mm_struct.exe_file")?,
        mm_env_start: at("mm_struct.env_start")?,
        mm_env_end: at("mm_struct.env_end")?,
        mm_anonymous_pages: at("mm_struct.rss_stat.1.count | mm_struct.rss_stat.count.1")?,
        mm_swapped_pages: at("mm_struct.rss_stat.2.count | mm_struct.rss_stat.count.2")?,
        css_set_cgroup: at("css_set.dfl_cgrp")?,
        css_set_memory: (btf.enumerator("cgroup_subsys_id", "memory_cgrp_id"))
            .and_then(|id| Some(btf.offset("css_set.subsys")? + 8 * id))
            .unwrap_or(ABSENT),
        memory_cgroup_limit: at("mem_cgroup.memory.max").unwrap_or(ABSENT),
        css_parent: at("mem_cgroup.css.parent").unwrap_or(ABSENT),
        cgroup_node: at("cgroup.kn")?,
        node_parent: at("kernfs_node.__parent | kernfs_node.parent")?,
        node_name: at("kernfs_node.name")?,
        node_id: at("kernfs_node.id")?,
        binprm_filename: at("linux_binprm.filename")?,
        binprm_file: at("linux_binprm.file")?,
        binprm_strings: at("linux_binprm.p")?,
        binprm_arguments: at("linux_binprm.argc")?,
        binprm_variables: at("linux_binprm.envc")?,
        kiocb_file: at("kiocb.ki_filp")?,
        kiocb_position: at("kiocb.ki_pos")?,
        regs_call: if btf.function("bpf_task_pt_regs").is_some() {
            register(0)?
        } else {
            ABSENT
        },
        regs_first: register(1)?,
        regs_second: register(2)?,
        regs_third: register(3)?,
        regs_fourth: register(4)?,
        regs_fifth: register(5)?,
        call_read: libc::SYS_read as u32,
        call_pread: libc::SYS_pread64 as u32,
        call_sendfile: SYS_SENDFILE,
        call_splice: libc::SYS_splice as u32,
        page_size: rustix::param::page_size() as u32,
        guard_pid_namespace: namespace.ino() as u32,
        instance: 0,
    })
}

/// Gives each load that has a [`PLACEHOLDER`] for its offset the real one.
pub fn complete_loads(instructions: &mut [bpf_insn], layout: &Layout) -> Result<()> {
    const CLASS: u32 = 7;
    let offsets: &[u32] = bytemuck::cast_slice(std::slice::from_ref(layout));
    let loads = (instructions.iter_mut()).filter(|it| u32::from(it.code) & CLASS == BPF_LDX);
    for load in loads {
        if let Ok(field) = usize::try_from(isize::from(load.off) - PLACEHOLDER.cast_signed()) {
            let offset = offsets.get(field / 4).context("a load names no field")?;
            // An absent field becomes -1, which the verifier refuses if the load can be reached.
            load.off = offset.cast_signed().try_into()?;
        }
    }
    Ok(())
}

/// The `libc` crate lacks this number on arm64.
const SYS_SENDFILE: u32 = if cfg!(target_arch = "x86_64") { 40 } else { 71 };
