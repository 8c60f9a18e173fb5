# The project's records and figures: make figures
# Costs are rough minutes of one AMD EPYC core with bfloat16: about ten hours in all. A 5-shot test reuses the 1-shot model, except in 04.
publish: true
dataset: miniimagenet
ablations: none
runs:
  # The signature figures
  - {notebook: 02_sacm, dataset: cub2011, budget: fast, pretrained: true, ablations: localization, seed: [0, 1, 2]}
  - {notebook: 01_dm_siamese, ablations: "k,branches", seed: [0, 1, 2]}  # 45
  - {notebook: 03_mct_film, ablations: main}  # 8
  - {notebook: 04_multilevel_attention, ablations: "scales,similarity", seed: [0, 1, 2]}  # 65
  - {notebook: 05_dl_fsl, steps: 2400, members: 10, ablations: main}  # 37
  # The shipped models
  - {notebook: 00_protonet, budget: fast, steps: 3000, shot: [1, 5]}  # 12
  - {notebook: 01_dm_siamese, budget: fast, steps: 9000, shot: [1, 5]}  # 55
  - {notebook: 04_multilevel_attention, steps: 3600, episodes: 1000}  # 13
  - {notebook: 05_dl_fsl, steps: 2500, members: 10, episodes: 1000, shot: [1, 5]}  # 40
  # The other headline models, short and long
  - {notebook: [00_protonet, 01_dm_siamese, 02_sacm, 03_mct_film, 04_multilevel_attention, 05_dl_fsl], shot: [1, 5]}  # 22
  - {notebook: 02_sacm, steps: 3500, shot: [1, 5]}  # 10
  - {notebook: 02_sacm, steps: 4500, image_size: 84, shot: [1, 5]}  # 50
  - {notebook: 03_mct_film, steps: 4500, shot: [1, 5]}  # 14
  - {notebook: 04_multilevel_attention, steps: 3500, shot: 5}  # 10
  - {notebook: [01_dm_siamese, 02_sacm, 03_mct_film], dataset: omniglot}  # 6
  - {notebook: [00_protonet, 04_multilevel_attention], dataset: omniglot, way: [5, 20], shot: [1, 5]}  # 1 + 9
  - {notebook: 05_dl_fsl, dataset: omniglot, way: [5, 20]}  # 8
  # Other ablations and data
  - {notebook: 03_mct_film, ablations: "additions,ablation", seed: [0, 1, 2]}  # 65
  - {notebook: 03_mct_film, ablations: "metric,inductive"}  # 9
  - {notebook: 02_sacm, dataset: cub2011, ablations: selection, seed: [0, 1, 2]}  # 25
  - {notebook: 01_dm_siamese, dataset: cars, budget: fast, steps: 2000, episodes: 600, shot: [1, 5]}  # 20
  - {notebook: 02_sacm, ablations: embedding, seed: [0, 1, 2]}  # 15
  - {notebook: 02_sacm, ablations: cross_domain, domains: dogs}  # 5
  - {notebook: 04_multilevel_attention, ablations: "pyramids,class_feature,l2,unequal"}  # 24
  - {notebook: 05_dl_fsl, ablations: bootstrap}  # 7
  - {notebook: [01_dm_siamese, 02_sacm], dataset: [cub2010, dogs], shot: [1, 5]}  # 6 + 10
  # The recipe trials, on validation classes
  - {notebook: 09_recipes, ablations: all}  # 28
