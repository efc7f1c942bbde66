#!/usr/bin/env python
from jcs_project.__main__ import main

if __name__ == "__main__":
    main()
