/* For install.sh. A shim's time goes to page faults, so the code that it never runs is kept out of
   the pages of the code that it does. A wrong guess here costs time and nothing else. */
SECTIONS {
  .text.rare : {
    *(.text.*4dual3cli* .text.*4dual4hook*
      .text.*bollard* .text.*hyper* .text.*tokio* .text.*http* .text.*futures* .text.*3url* .text.*idna* .text.*icu_*
      .text.*docker_credential* .text.*3tar* .text.*indicatif* .text.*console* .text.*tempfile* .text.*mpmc*
      .text.*clap* .text.*roff* .text.*csv* .text.*jsonc* .text.*jiff*
      .text.*brush_parser* .text.*peg* .text.*cached* .text.*tracing*
      .text.*gimli* .text.*addr2line* .text.*backtrace* .text.*rustc_demangle* .text.*miniz*)
  }
} INSERT AFTER .fini;
