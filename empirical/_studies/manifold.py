"""The supplement of "A Manifold View of Adversarial Risk": Figures S1 and S2, and Table S1."""

from empirical._studies import manifold_images, manifold_synthetic
from empirical._studies.output import Findings
from empirical._studies.study import Study


def run(study: Study) -> None:
    findings = Findings(study)
    risks, errors, restricted = manifold_images.measure(study)
    findings.table("Table S1: risks at reconstructions of test images", risks, "table-s1.csv")
    if len(errors):
        title = "Figure S2: distances from test images to their reconstructions"
        findings.table(title, manifold_images.error_summary(errors), "figure-s2.csv")
        study.save_figure("manifold-s2", manifold_images.error_figure(errors))
        title = "In-manifold risk in the maximum norm, by restricted searches"
        findings.table(title, restricted, "restricted-searches.csv")

    searches = manifold_synthetic.compare_searches(study)
    findings.table("Figure S1: accuracy after an in-manifold attack", searches, "figure-s1.csv")
    study.save_figure("manifold-s1", manifold_synthetic.search_figure(searches))
    trainings = manifold_synthetic.compare_trainings(study)
    findings.table("Risks after each training", trainings, "trainings.csv")
