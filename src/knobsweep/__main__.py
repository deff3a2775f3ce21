from knobsweep.launcher.cli import main

raise SystemExit(main())
