import subprocess
import sys


def test_a_quick_exit_prints_an_error_but_no_report_of_leaks():
    code = "from cier.processes.collector import *; collect_seldom(); import triton; 1 / 0"
    said = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert said.splitlines()[-1] == "ZeroDivisionError: division by zero"
