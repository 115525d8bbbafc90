# 100 languages and 297 tasks on 4 workers. NTREX-128 (github.com/MicrosoftTranslator/NTREX, CC BY-SA 4.0) is too
# small to learn translation from: this shows placement and scale.
# To get the data: python -m data_tools.examples ntrex
run_dir: ../runs/ntrex100
data:
  root: ../corpora/ntrex
  train:
    - files: {eng: eng.txt.gz, "{lang}": "{lang}.txt.gz"}
      for: [
        afr, arb, aze-Latn, bak, bel, bem, ben, bos, bul, cat, ces, cym, dan, deu, dzo, ell, est, eus, ewe,
        fao, fas, fij, fil, fin, fra, fuc, gle, glg, hau, heb, hin, hmn, hrv, hun, ibo, ind, isl, ita, jpn,
        kan, kat, kin, kir, kor, lav, lit, ltz, mar, mkd, mlg, mlt, mon, mri, msa, mya, nde, nep, nld, nob,
        nso, nya, orm, pan, pol, por, por-BR, prs, ron, rus, sin, slk, slv, smo, sna-Latn, som, spa, sqi,
        srp-Cyrl, ssw, swa, swe, tah, tam, tat, tel, tgk-Cyrl, tha, ton, tsn, tuk, tur, ukr, urd, uzb, ven,
        wol, xho, zho-CN, zul]
vocab: {size: 1000}
method: published
tasks: {hub: eng}
model: {preset: tiny, tie_output: true}
train: {steps: 750, batches_per_step: 4, batch_tokens: 512, learning_rate: 0.005, warmup_steps: 50, log_every: 75}
cluster: {workers: 4}
tracking: {experiment: ntrex100}
