import subprocess
import sys

SCRIPT = """
import sys

sys.modules.update(dict.fromkeys(["arviz_stats", "pyagrum"]))

from hepuq import bayes
from hepuq import InputError
from hepuq.frequentist import read_workspace

workspace = read_workspace(sys.argv[1])
assert bayes.Beta().update(9, 12).mode == 0.75
assert bayes.hierarchical_efficiency([5, 5], 10).new_period.interval()[0] < 0.5
assert bayes.decide([0.3, 0.7], [[0, 1], [1, 0]]).action == 1
assert 0 < bayes.working_point([0, 0, 0, 1, 1, 1], [0, 0, 0, 1, 1, 1]).threshold < 1
assert bayes.posterior(workspace.model, workspace.data, "mu", method="laplace").valid
assert "torch" not in sys.modules

for needs_extra in (
    lambda: bayes.posterior(workspace.model, workspace.data, "mu"),
    lambda: bayes.BayesianNetwork({"x": [0, 1]}, {}, {"x": [0.5, 0.5]}),
    lambda: bayes.BayesianNetwork.learn({"x": [0, 1]}, {}),
    lambda: bayes.MarkovField({"x": [0, 1]}, {}),
    lambda: bayes.solve_influence_diagram({"x": [0, 1]}, {}, {}, decisions=["x"], utilities={("x",): [0, 1]}),
):
    try:
        needs_extra()
    except InputError as error:
        print(error)
"""


def test_conjugate_models_and_decisions_work_and_the_rest_says_what_to_install(reference):
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, reference / "workspace_small.json"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Install the 'bayes' extra") == 5
