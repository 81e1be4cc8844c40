# yaml-language-server: $schema=../docs/config.schema.json
# Tells ttbar from its backgrounds, and estimates the true ttbar mass with an interval for each event.
version: 1
title: Tagging dileptonic ttbar, and estimating its mass
seed: 1
luminosity: 138

samples:
  ttbar:
    files: ../data_samples/ttbar_dilepton.root
    weight: genWeight
    cross_section: 23.58
    sum_of_weights: runs
  Drell-Yan:
    files: ../data_samples/dy_bb.root
    weight: genWeight
    cross_section: 7.35
    sum_of_weights: runs
  tWb:
    files: ../data_samples/twb_dilepton.root
    weight: genWeight
    cross_section: 1.774
    sum_of_weights: runs

objects:
  lep: {from: Lepton, where: pt > 10 && abs(eta) < 2.5}
  jet: {from: Jet, where: pt > 25}
  met: {from: MET}

selection:
  two leptons: count(lep) == 2
  opposite sign: sum(lep.charge) == 0
  two jets: count(jet) >= 2

observables:
  top_tagger:
    label: Probability of ttbar
    classify: {ttbar: [ttbar], background: [Drell-Yan, tWb]}
    inputs: {lep: 2, jet: 2, met: 1}
    network: {hidden: [64, 32]}
    training: {folds: 3, epochs: 5}
    calibration: platt              # training balances the classes; the intercept restores their yields
    gate: true
    conformal: {by_class: true}     # 90% for the rare background too
    working_point: measurement      # a cut for every histogram, at the largest expected s / sqrt(s + b)
    groups: sum(jet.btag)

  mtt:
    label: Estimated ttbar mass [GeV]
    regress: {target: Gen_mtt, quantiles: [0.05, 0.5, 0.95]}
    inputs: {lep: 2, jet: 2, met: 1}
    network: {hidden: [64, 32]}
    training: {samples: ttbar, folds: 3, epochs: 5}
    gate: true
    conformal:                      # 90% in each tenth of pT, of visible mass and of mtt
      slices:
        abs(lep[0].pdgId) + abs(lep[1].pdgId): 3    # and in each channel: ee, e-mu and mu-mu
    groups: sum(jet.btag)

bayes:
  graphs:
    origin:                         # the probability of each process, given these three
      variables:
        same_flavour: abs(lep[0].pdgId) == abs(lep[1].pdgId)
        b_tags: sum(jet.btag)
        gate: {gate: top_tagger}
  efficiencies:
    b_tag: sum(jet.btag) >= 1
